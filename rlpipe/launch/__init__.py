"""Starting runs: the supervisor, sweeps and Slurm. Nothing here imports JAX."""
