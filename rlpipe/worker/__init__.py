"""The entry points of the worker process, which combine `training` and `search`."""
