"""The terms of each built-in task, and the built-in robots' MJCF."""
