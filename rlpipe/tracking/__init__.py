"""Copying run folders into experiment trackers, and ranking and plotting runs."""
