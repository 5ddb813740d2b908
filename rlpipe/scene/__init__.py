"""Building, storing and opening the simulated model: the robot with its entities and terrain."""
