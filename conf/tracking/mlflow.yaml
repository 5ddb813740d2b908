defaults: [base, _self_]
chosen: {mlflow: true}  # Hydra merges these under tracking=[mlflow,tensorboard]
