"""Running on a Slurm cluster: submitting jobs, querying the queue, and the job's own process."""
