"""Proximal policy optimisation. Nothing here knows a robot."""
