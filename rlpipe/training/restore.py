"""From a checkpoint back to the training state."""

import logging
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rlpipe.config.sections.schedules import values_at
from rlpipe.errors import UserError
from rlpipe.runs.checkpoints import IN_BUFFER, Checkpoint
from rlpipe.training.iteration import Trainer, TrainState, without_results
from rlpipe.trees import from_arrays, misfits, named, to_arrays

log = logging.getLogger(__name__)

WORLDS = ("env.obs.", "env.worlds.", "carry", "key")  # restored together, or reset together
SCHEDULED = "experience.env.shared.pinned."  # recomputed from the step and the config


def restore(
    trainer: Trainer,
    shapes: TrainState,
    checkpoint: Checkpoint,
    fresh: Callable[[], dict[str, np.ndarray]],
    new_worlds: bool = False,
    new_buffer: bool = False,
) -> TrainState:
    """Load the training state, whose arrays must have the given `shapes`.

    Parts of the experience that no longer fit, or that `new_worlds` or `new_buffer` discard, are
    taken from `fresh`, which returns the arrays of a new run's state.
    """
    arrays = checkpoint.arrays()
    if found := misfits(shapes.learner, arrays, "learner."):
        raise UserError(
            f"The saved networks do not fit this config: {found[0]}. The run is unchanged. To "
            "carry its policy over to other observations, start a new run with init_from."
        )
    unobserved = checkpoint.format == 1
    if unobserved:
        arrays = _upgrade_format_1(shapes, arrays)
    arrays = {name: array for name, array in arrays.items() if not name.startswith(SCHEDULED)}
    arrays |= to_arrays(values_at(trainer.task_schedules, checkpoint.step), SCHEDULED)
    wrong = misfits(shapes.experience, arrays, "experience.")
    shared = {part: (f"env.shared.{name}.",) for name, part in trainer.env.shared_parts.items()}
    for part, paths in {"worlds": WORLDS, **shared}.items():
        prefixes = tuple(f"experience.{path}" for path in paths)
        if part == "worlds" and trainer.env.has_outside_state:
            log.info("The environments' state is not in the checkpoint, so episodes start afresh.")
        elif any(line.startswith(prefixes) for line in wrong) or (part == "worlds" and new_worlds):
            log.info(f"After the change of config, the {part} start afresh.")
        else:
            continue
        arrays |= {name: a for name, a in fresh().items() if name.startswith(prefixes)}
        unobserved &= part != "worlds"
    if shapes.experience.buffer is not None:
        kept = _stored_buffer(checkpoint, shapes.experience.buffer, new_buffer)
        arrays |= kept or {name: a for name, a in fresh().items() if name.startswith(IN_BUFFER)}
    state = from_arrays(shapes, arrays, "")
    if not unobserved:
        return state
    observed = jax.jit(lambda env: without_results(trainer.env.observe(env)))(state.experience.env)
    return state.replace(experience=state.experience.replace(env=jax.device_get(observed)))


def _stored_buffer(checkpoint: Checkpoint, shapes: Any, stale: bool) -> dict[str, Any] | None:
    """The arrays of the checkpoint's replay buffer, or None after a warning that says why not."""
    if stale:
        cause = "the task has changed"
    elif (arrays := checkpoint.buffer()) is None:
        cause = "this checkpoint's is missing or damaged"
    elif misfits(shapes, arrays, IN_BUFFER):
        cause = "its size has changed"
    else:
        return arrays
    log.warning(f"The replay buffer starts empty, since {cause}.")
    return None


def _upgrade_format_1(shapes: TrainState, arrays: dict[str, Any]) -> dict[str, Any]:
    """Add blanks for what checkpoints of format 1 lack: observations and contact sensors."""
    env = shapes.experience.env
    later = {"obs": env.obs, "worlds.fault": env.worlds.fault}
    later["worlds.extra.obs"] = (env.worlds.extra or {}).get("obs")
    blanks = {n: np.zeros(s.shape, s.dtype) for n, s in named(later, "experience.env.").items()}
    name = "experience.env.worlds.state.physics.sensordata"
    shape = env.worlds.state.physics.sensordata.shape
    old = arrays.get(name, np.zeros((shape[0], 0), np.float32))
    if old.shape[1] < shape[1]:
        blanks[name] = np.pad(old, [(0, 0), (0, shape[1] - old.shape[1])])
    return arrays | blanks
