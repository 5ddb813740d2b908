enabled: true
uri: null  # null takes MLFLOW_TRACKING_URI, or else an SQLite store in outputs/
experiment: rlpipe
