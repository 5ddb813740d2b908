"""Running a NaN incident's iteration again: compiled up to the fault, and eagerly through it."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import jax
import numpy as np

from rlpipe.config.schema import Guards
from rlpipe.diagnose.nans import Culprit, first_culprit
from rlpipe.diagnose.origin import Origin, find_origin
from rlpipe.env import keys
from rlpipe.env.faults import limit_of
from rlpipe.errors import UserError
from rlpipe.learn.frames import Frames
from rlpipe.physics.compiling import options_for
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.training.iteration import Experience, Trainer
from rlpipe.training.programs import state_shapes
from rlpipe.training.restore import restore
from rlpipe.training.schedule import EXTENSION


def replay(trainer: Trainer, guards: Guards, before: Checkpoint, in_update: bool) -> str | None:
    """Rerun the iteration after a checkpoint, and describe its first bad value, if it has one."""

    def refuse(*_: Any) -> NoReturn:
        raise UserError("The code or model has changed too much to replay this.")

    if trainer.env.has_outside_state:
        raise UserError(
            "This environment keeps its state outside the checkpoint, so it cannot be replayed. "
            "The incident's report names the first bad value."
        )
    shapes = state_shapes(trainer)  # only the incident of an update holds the replay buffer
    state = jax.device_put(
        restore(trainer, shapes if in_update else shapes.without_buffer, before, refuse)
    )
    learner, experience, steps = state.learner, state.without_buffer.experience, []
    act = _compiled(trainer, trainer.act)
    for time in range(trainer.budget.rollout_steps):
        after, step = act(learner, experience)
        if step.info.fault.found.any():
            fault = jax.tree.map(lambda leaf: np.asarray(leaf)[None], step.info.fault)
            culprit = first_culprit(trainer.env, fault)
            suspects = _suspects(trainer, learner, experience, step.action, culprit)
            limit = limit_of(culprit.quantity, guards)
            origin = next(filter(None, (find_origin(it, limit) for it in suspects)), None)
            world = culprit.row * trainer.budget.worlds // trainer.env.num_envs
            what = f"{culprit.source} = {culprit.value:g} in world {world}, rollout step {time}"
            return _finding(what, origin, culprit.source)
        experience = after
        steps.append(step)
    if not in_update:
        return None
    rollout = jax.tree.map(lambda *leaves: np.stack(leaves), *steps)
    rollout = rollout.replace(frames=jax.tree.map(Frames.of_each_step, rollout.frames))
    _, rollout = jax.jit(trainer.replay)(
        experience.replace(buffer=state.experience.buffer), rollout
    )
    schedule = trainer.schedule(before.step, before.notes.get(EXTENSION))
    hooks, *inputs = trainer.update_inputs(schedule)
    if not (found := hooks.first_non_finite(learner, rollout, *inputs)):
        return None
    origin = find_origin(found[1], 1e19)  # the square of anything larger overflows
    return _finding(f"{found[0]} is not finite in the update", origin, found[0])


def _compiled(trainer: Trainer, function: Any) -> Any:
    """Compile with training's options, so that the numbers come out the same."""
    return jax.jit(function, compiler_options=options_for(trainer.engine))


def _suspects(
    trainer: Trainer, learner: Any, experience: Experience, action: jax.Array, culprit: Culprit
) -> list[Callable[[], jax.Array]]:
    """Functions that recompute whatever may have made the culprit's value in this step."""
    state, name, row = experience.env, culprit.quantity, culprit.row
    if name == "policy.action":
        inputs = experience.carry, state.obs, keys.split(experience.key, 1)[1][0]
        return [lambda: trainer.algorithm.act(learner, *inputs)[0][row]]
    jit = functools.partial(_compiled, trainer)
    return trainer.env.fault_sources(state, action, name, row, jit)


def _finding(what: str, origin: Origin | None, source: str) -> str:
    if origin:
        return f"Reproduced: {what}.\nThe first bad value was made here:\n  {origin}"
    if source.startswith("physics."):
        return (
            f"Reproduced: {what}.\nState and controls were valid going into the engine, so "
            "no line of Python made it: the physics diverged. Raise robot.substeps or "
            "robot.solver_iterations, or lower robot.kp."
        )
    return f"Reproduced: {what}.\nIt was already in the state when this step began."
