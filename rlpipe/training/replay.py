"""Running a NaN incident's iteration again: compiled up to the fault, and eagerly through it."""

import functools
from typing import Any

import jax
import numpy as np

from rlpipe.config.schema import Config
from rlpipe.diagnose.nans import Culprit, first_culprit
from rlpipe.diagnose.origin import Origin, find_origin
from rlpipe.env import keys
from rlpipe.env.faults import limit_of
from rlpipe.errors import UserError
from rlpipe.ppo.loss import ppo_loss
from rlpipe.ppo.rollout import Transition, act_once
from rlpipe.ppo.samples import draw_members, into_groups, make_samples, take_members
from rlpipe.ppo.update import CHECKED_LOSSES, checked_names, descend
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.runs.folder import RunFolder
from rlpipe.training.assemble import make_env, make_trainer
from rlpipe.training.compiling import options_for
from rlpipe.training.iteration import Trainer, TrainState
from rlpipe.training.programs import state_shapes
from rlpipe.training.snapshot import from_arrays, load_rival, misfits


def replay(config: Config, folder: RunFolder, before: Checkpoint) -> str | None:
    """What went wrong first, and where in the code. None if nothing did."""
    env = make_env(config, folder.model)
    trainer = make_trainer(config, env, load_rival(folder.opponent, config, env))
    shapes, arrays = state_shapes(trainer), before.arrays()
    if found := misfits(shapes, arrays, ""):
        raise UserError(f"The code or model has changed too much to replay this: {found[0]}.")
    state = jax.device_put(from_arrays(shapes, arrays, ""))
    context = trainer.context(state.experience)
    step = _compiled(trainer, functools.partial(act_once, trainer.arena, trainer.networks))
    actors, transitions = state.experience.actors, []
    for time in range(config.rollout_steps):
        after, transition = step(state.learner.policy, context, actors)
        if transition.outcome.fault.found.any():
            fault = jax.tree.map(lambda leaf: np.asarray(leaf)[None], transition.outcome.fault)
            culprit = first_culprit(env, fault)
            at_fault = state.replace(experience=state.experience.replace(actors=actors))
            origin = _origin_in_step(trainer, at_fault, transition, culprit)
            world = culprit.row // trainer.arena.learners
            what = f"{culprit.source} = {culprit.value:g} in world {world}, rollout step {time}"
            return _finding(what, origin, culprit.source)
        actors = after
        transitions.append(transition)
    return _replay_update(
        trainer, state, jax.tree.map(lambda *a: np.stack(a), *transitions), before.step
    )


def _compiled(trainer: Trainer, function: Any) -> Any:
    """As in training, so that the numbers come out the same."""
    return jax.jit(function, compiler_options=options_for(trainer.config.physics.engine))


def _origin_in_step(
    trainer: Trainer, state: TrainState, transition: Transition, culprit: Culprit
) -> Origin | None:
    arena, env, name = trainer.arena, trainer.arena.env, culprit.quantity
    actors, context = state.experience.actors, trainer.context(state.experience)
    limit, knobs = limit_of(name, trainer.config.guards), context.knobs

    def world(tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[culprit.row // arena.learners], tree)

    if name == "policy.action":
        row = slice(culprit.row, culprit.row + 1)
        carry, obs = actors.carry[row], transition.actor_obs[row]
        return find_origin(lambda: trainer.networks.act(state.learner.policy, carry, obs)[1], limit)
    match, seen = jax.jit(arena.observe)(actors.worlds, context)
    start = world(actors.worlds.state)
    if world(seen.fault).found:  # bad before the policy acted
        origin = find_origin(lambda: env.sense(start.replace(), knobs)[name], limit)
        return origin or find_origin(
            lambda: env.sense(env.restart(start, knobs), knobs)[name], limit
        )
    action = arena.actions(match, transition.action)
    if name.startswith("physics."):  # either an event put it there, or the engine did
        one, own = world(match.state), world(action)

        def engine_inputs() -> jax.Array:
            acted, ctrl, fields = env.act(one, own, knobs)
            return jax.numpy.concatenate(
                [x.ravel() for x in (acted.qpos, acted.qvel, ctrl, *fields.values())]
            )

        return find_origin(engine_inputs, limit)
    simulated = world(_compiled(trainer, env.simulate)(match.state, action, knobs))
    return find_origin(lambda: env.judge(simulated, knobs)[1][name], limit)


def _replay_update(
    trainer: Trainer, state: TrainState, rollout: Transition, step: int
) -> str | None:
    learner, networks, config = state.learner, trainer.networks, trainer.config.ppo
    samples, _ = make_samples(
        learner.params, learner.normalizers, rollout, networks, config, trainer.mirrors
    )
    grouped = into_groups(samples, config.minibatches, networks.carry_size > 0)
    order = draw_members(keys.split(learner.key, 1)[1][0], grouped.valid.shape[1], config)
    old_log_std = learner.params["log_std"]
    take_step = jax.jit(functools.partial(descend, networks=networks, config=config))
    for members in order:
        minibatch = take_members(grouped, members)
        after, metrics = take_step(learner, minibatch, old_log_std, trainer.pace(step))
        if not metrics["finite"].all():
            break
        learner = after
    else:
        return None
    index = int(metrics["finite"].argmin())

    def quantity() -> jax.Array:
        grads, parts = jax.grad(ppo_loss, has_aux=True)(
            learner.params, minibatch, old_log_std, networks, config
        )
        return [*(parts[name] for name in CHECKED_LOSSES), *jax.tree.leaves(grads)][index]

    source = checked_names(learner.params)[index]
    # The square of anything larger overflows.
    return _finding(f"{source} is not finite in the update", find_origin(quantity, 1e19), source)


def _finding(what: str, origin: Origin | None, source: str) -> str:
    if origin:
        return f"Reproduced: {what}.\nThe first bad value was made here:\n  {origin}"
    if source.startswith("physics."):
        return (
            f"Reproduced: {what}.\nState and controls were sound going into the engine, so "
            "no line of Python made it: the physics diverged. Raise robot.substeps or "
            "robot.solver_iterations, or lower robot.kp."
        )
    return f"Reproduced: {what}.\nIt was already in the state when this step began."
