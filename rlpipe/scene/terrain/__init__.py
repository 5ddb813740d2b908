"""Uneven ground: from tiles or from a file, into the model, and back out as heights."""
