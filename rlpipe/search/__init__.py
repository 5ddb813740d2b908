"""Optuna's part in a study: proposing trials, pruning them, and weighing the parameters."""
