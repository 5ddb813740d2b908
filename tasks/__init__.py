"""What is particular to each task: its terms, and the built-in robots' MJCF."""
