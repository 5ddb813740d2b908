"""Loading, adapting and checking MJCF and URDF models. Nothing here imports JAX."""
