"""The run folder: its config, status, metrics, checkpoints and provenance."""
