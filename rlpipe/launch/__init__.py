"""Starting and supervising runs, here or on Slurm. Nothing here imports JAX."""
