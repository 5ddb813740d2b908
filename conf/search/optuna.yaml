defaults: [grid, _self_]
kind: optuna
