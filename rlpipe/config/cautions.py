"""Settings that are valid, but known to spoil training."""

import math

from rlpipe.config.schema import Config


def cautions(config: Config) -> list[str]:
    task, gamma = config.task, config.ppo.gamma
    steps = task.steps(task.episode_s)
    longest = 1 - 1 / steps
    if gamma <= longest:
        return []
    return [
        f"Warning: episodes of {steps} steps end before the horizon of ppo.gamma={gamma}. "
        "Time-outs then lean on values that the critic never learns, so loss/value may run away "
        "and the return fall. Raise task.episode_s, or set "
        f"ppo.gamma={math.floor(longest * 1000) / 1000} or less."
    ]
