"""From a command's overrides to a run folder that is ready to train. Nothing imports JAX."""
