"""Self-play: an opponent for the second agent, and a league of past policies."""
