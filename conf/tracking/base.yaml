enabled: true
sinks: ${oc.dict.keys:.chosen}  # the trackers that runs are copied to
uri: null  # MLflow's server, database or folder; null takes MLFLOW_TRACKING_URI, or else outputs/
experiment: rlpipe  # MLflow's experiment, and W&B's project
