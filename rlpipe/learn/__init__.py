"""Algorithms, and the networks and normalisers that they share. The PPO loss is in ppo/loss.py."""
