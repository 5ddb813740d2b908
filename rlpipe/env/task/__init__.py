"""The environment that runs a task's terms on an engine."""
