"""Trained policies outside training: loaded, scored and watched."""
