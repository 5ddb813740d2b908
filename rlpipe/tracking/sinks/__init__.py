"""The interface of a tracker, and the trackers besides MLflow."""
