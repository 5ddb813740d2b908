"""Reading MJCF, URDF and Menagerie's robots."""
