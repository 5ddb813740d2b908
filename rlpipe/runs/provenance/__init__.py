"""Provenance: the code, library versions and files that each start of a run used."""
