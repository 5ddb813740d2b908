"""Fitting a robot's motors to its log, and comparing an export with a log of it."""
