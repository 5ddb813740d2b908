"""An arm at a table: its gripper, its workspace and the objects that it handles."""
