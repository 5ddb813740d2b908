"""What follows from a model's structure: feet, pose, gains and symmetry."""
