kind: local
parallel: null    # trials at once; null is one per GPU locally, and no limit on Slurm
# The rest is for Slurm. What is null is left to the site and its SBATCH_* variables.
partition: null
account: null
qos: null
constraint: null
nodes: 1
gpus: 0           # per node
gres: null        # per node, such as gpu:a100:2 for two GPUs of that type
cpus: 4           # per node
mem_gb: 8         # per node; null leaves it to the site
timeout_min: 240
signal_s: 90      # how long before the time limit the job saves and requeues
sbatch: {}        # other sbatch options by their long names, such as {mail-type: END, exclusive: true}
setup: []         # shell lines that run before the job, such as "module load cuda"
wait: true        # false detaches after submitting
dry_run: false    # print the sbatch script and submit nothing
