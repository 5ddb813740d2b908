"""The operating system: processes, signals, caches, resources, secrets and logging."""
