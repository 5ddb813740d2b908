"""Reading MJCF and URDF files within limits of size."""
