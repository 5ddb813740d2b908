"""The worker's loop, evaluation and export."""
