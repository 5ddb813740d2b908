"""Finding the cause of a failure, and reporting it."""
