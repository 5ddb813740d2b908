"""Upper limits on counts that would otherwise hang a run, or fail only after it has trained.

The limits are not in the schema: a stored run that exceeds one must still open, so that an override
can fix it.
"""

import re
from typing import Any

from rlpipe.config.changes import FREE, under
from rlpipe.config.schema import Config
from rlpipe.config.validate import flatten
from rlpipe.errors import UserError

INT32 = 2**31 - 1  # compiled programs count in 32 bits
SIZES = r"(algorithm\.)?sizes\.\w+"
# Each pattern matches whole dotted keys. A list's limit holds for each of its numbers.
LIMITS = {
    r"eval\.episodes": 2**16,
    rf"(ppo|algorithm|{SIZES})\.rollout_steps": 2**16,
    rf"{SIZES}\.num_envs|debug\.num_envs": 2**20,
    r"ppo\.epochs": 1000,
    r"ppo\.minibatches": 2**16,
    r"ppo\.(ema_steps|normalize_steps)": INT32,
    r"network\.(actor_layers|critic_layers|actor\.carry_size)": 2**14,
    rf"{SIZES}\.(layers|critic_layers)": 2**14,
    r"robot\.(substeps|solver_iterations|line_search_iterations|solver_limits\.\w+)": 10_000,
    r"robot\.max_hull_vertices": INT32,
    r"task\.observations\.\w+\.\w+\.delay": 1000,
    r"task\.opponent\.league_size": 1000,
    r"task\.opponent\.promote_every": INT32,
    r"physics\.threads|xla\.cpu_devices": 1024,
    r"physics\.(contacts|constraints)_per_world": 2**20,
    r"render\.fps": 240,
    r"render\.seconds": 3600,
    r"launcher\.nodes": 4096,
}
LIMITED = re.compile("|".join(LIMITS))
MAX_LAYERS = 64
MAX_EVALUATION_STEPS = 2**24  # of all episodes together: an evaluation keeps each step's results


def require_within_limits(config: Config, frozen: Config | None = None) -> None:
    """Refuse a count that is over its limit, unless a stored run has trained with it."""
    trained = flatten(frozen.to_dict()) if frozen else {}
    faults = [
        fault
        for key, value in flatten(config.to_dict()).items()
        if (fault := _over_limit(key, value)) and (under(key, FREE) or trained.get(key) != value)
    ]
    if faults:
        raise UserError("\n".join(faults))


def require_evaluable(config: Config) -> None:
    """Refuse an evaluation that is too large, before any time is spent on training."""
    episodes, steps = config.eval.episodes, config.task.steps(config.task.episode_s)
    if episodes * steps > MAX_EVALUATION_STEPS:
        most = MAX_EVALUATION_STEPS // steps
        fix = f"Set eval.episodes={most} or fewer, or lower" if most else "Lower"
        raise UserError(
            f"eval.episodes={episodes} of {steps:,} steps each are over the limit of "
            f"{MAX_EVALUATION_STEPS:,} steps in one evaluation. {fix} task.episode_s."
        )


def _over_limit(key: str, value: Any) -> str | None:
    """The error message for a value that is over its key's limit, or None."""
    if not LIMITED.fullmatch(key):
        return None
    limit = next(most for pattern, most in LIMITS.items() if re.fullmatch(pattern, key))
    numbers = value if isinstance(value, list) else [value]
    if len(numbers) > MAX_LAYERS:
        return f"{key}: {len(numbers)} layers are over the limit of {MAX_LAYERS}."
    if any(isinstance(number, int | float) and number > limit for number in numbers):
        return f"{key}={value}: over the limit of {limit:,}. Give a smaller value."
    return None
