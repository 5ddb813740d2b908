"""Preparing a run folder for training from a command's overrides, without importing JAX."""
