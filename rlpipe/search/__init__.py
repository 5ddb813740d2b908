"""Sweeps over a grid of values, and studies that search a space with Optuna."""
