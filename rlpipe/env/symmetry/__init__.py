"""Left-right mirror images of observations, actions and states."""
