"""Proximal policy optimisation. Nothing here knows a robot."""

from rlpipe.learn.ppo.algorithm import PPO
from rlpipe.learn.ppo.hooks import PpoHooks

__all__ = ["PPO", "PpoHooks"]
