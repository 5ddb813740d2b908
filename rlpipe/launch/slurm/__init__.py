"""Running on a Slurm cluster: submitting jobs, asking the queue, and the work on a node."""
