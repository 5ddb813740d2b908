kind: local
parallel: null    # trials at once; null is one per GPU locally, and no limit on Slurm
# The rest is for Slurm.
partition: null
account: null
qos: null
constraint: null
nodes: 1
gpus: 0           # per node
cpus: 4           # per node
mem_gb: 8         # per node
timeout_min: 240
signal_s: 90      # how long before the time limit the job saves and requeues
setup: []         # shell lines that run before the job, such as "module load cuda"
wait: true        # false detaches after submitting
dry_run: false    # print the sbatch script and submit nothing
