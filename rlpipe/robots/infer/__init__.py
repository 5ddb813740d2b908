"""Inferring a robot's base, feet, stance and gains from its model."""
