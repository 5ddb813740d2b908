"""The training state, the iteration, the loop around it, and its guards."""
