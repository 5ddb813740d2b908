"""Soft actor-critic. algorithm.py reads from acting to the three losses."""

from rlpipe.learn.sac.algorithm import SAC
from rlpipe.learn.sac.hooks import SacHooks

__all__ = ["SAC", "SacHooks"]
