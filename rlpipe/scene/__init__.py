"""From users' files to the model that is simulated."""
