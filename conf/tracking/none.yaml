defaults: [mlflow, _self_]
enabled: false
