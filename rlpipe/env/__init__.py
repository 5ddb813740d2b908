"""Environments: the protocol, the code that runs a task's terms, and the library of terms."""
