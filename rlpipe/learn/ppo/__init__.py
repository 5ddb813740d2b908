"""Proximal policy optimisation. Nothing here knows a robot."""

from rlpipe.learn.ppo.algorithm import PPO

__all__ = ["PPO"]
