"""Motion clips: read from users' files, fitted to a robot, and stored beside its model."""
