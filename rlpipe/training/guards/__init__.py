"""Guards: the checks that follow each iteration, and file incidents."""
