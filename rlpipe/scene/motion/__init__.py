"""Recorded motions: read from users' files, fitted to a robot, and kept beside its model."""
