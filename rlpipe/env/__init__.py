"""Reset and step, built from terms, and the terms that any task can use."""
