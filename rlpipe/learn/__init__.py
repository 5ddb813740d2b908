"""Algorithms, and the networks and normalisers that they share."""
