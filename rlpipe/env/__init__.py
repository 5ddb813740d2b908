"""Environments: the protocol, the engine that runs a task's terms, and the library of terms."""
