"""Proximal policy optimisation. Start at algorithm.py; the loss is `ppo_loss` in loss.py."""

from rlpipe.learn.ppo.algorithm import PPO
from rlpipe.learn.ppo.hooks import PpoHooks

__all__ = ["PPO", "PpoHooks"]
