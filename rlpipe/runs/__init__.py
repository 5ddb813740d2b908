"""The run folder, its checkpoints and its copies in trackers."""
