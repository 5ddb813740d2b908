"""Trackers: sinks that are fed from run folders, one module each."""
