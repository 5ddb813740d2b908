"""Mirroring run folders into trackers, and ranking and plotting runs."""
