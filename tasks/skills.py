"""A trained policy as an action term: its commands are the actions of the policy that learns."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.assemble import load_policy
from rlpipe.config.recipes import with_pending_cases
from rlpipe.config.sections.robot import RobotConfig
from rlpipe.config.sections.task import PRIVILEGED, Task
from rlpipe.config.validate import validate
from rlpipe.env.actions import Action, takes_scene
from rlpipe.env.state import State
from rlpipe.env.task import actuation, episode
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.task.commands import has_state, limits_of
from rlpipe.env.task.world import World
from rlpipe.errors import UserError
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.scene.scene import Scene
from rlpipe.scene.store import load_description

# The keys of `robot` that must be the same in the frozen policy's run and in this one.
RELIED_ON = (
    *("joints", "default_pose", "control", "kp", "kd", "action_scale"),
    *("height", "gait", "gait_period"),
)
# The sections of the frozen policy's task that are dropped.
NOT_RUN = ("terminations", "events", "metrics", "markers", "curriculum", "tests")


@takes_scene
def trained_policy(scene: Scene) -> Action:
    """An action term that sets the commands of the frozen policy in `task.policy`.

    Actions of -1 and 1 are the ends of each command's range. The frozen policy keeps its own
    control step, observations, noise and latency.
    """
    if not scene.policy:
        raise UserError("it needs a trained run. Add task.policy=RUN.")
    inner = FrozenPolicy(Checkpoint.verified(scene.policy), scene)
    actuators = [name for term in inner.task.actions[0] for name in term.actuators]
    return Action(inner.names, actuators, lambda *_: jnp.zeros(len(actuators)), inner=inner)


class FrozenPolicy:
    """An `InnerPolicy`: a checkpoint's policy, with its own task's terms on this task's scene."""

    def __init__(self, checkpoint: Checkpoint, scene: Scene) -> None:
        body = load_description(checkpoint.path.parent).body
        config = with_pending_cases(validate(checkpoint.notes["config"]), body)
        _require_fit(config.task, config.robot, scene)
        self.steps = round(scene.control_dt / config.task.control_dt)
        dt, substeps = config.task.control_dt, scene.substeps // self.steps
        own = dataclasses.replace(scene, control_dt=dt, substeps=substeps, cameras={}, policy=None)
        self.task = BoundTask(_only_acting(config.task, config.network.actor_group), own)
        self.policy, self.guards = load_policy(checkpoint, config), config.guards
        self.columns = self.task.command_columns()
        limits = limits_of(self.task.commands, own)
        for name, term in self.task.commands.items():
            size = self.task.template.commands[name].size
            if len(limits[name]) != size or (has_state(term) and name != "velocity"):
                raise UserError(
                    f"its command '{name}' cannot be an action: it needs a range [low, high] for "
                    "each element, and no memory that the observations read."
                )
        if not self.columns:
            raise UserError("that policy follows no command, so there is nothing to act on.")
        self.names = [key for name in self.columns for key in limits[name]]
        ranges = [ends for name in self.columns for ends in limits[name].values()]
        self.low, self.high = np.array(ranges, np.float32).T

    def command(self, action: jax.Array) -> jax.Array:
        return self.low + (self.high - self.low) * (jnp.clip(action, -1, 1) + 1) / 2

    def blank(self) -> Any:
        agent = self.task.template.agent.replace(commands={}, command_memory={})
        agent = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), agent)
        return {"agent": agent, "carry": jnp.zeros(self.policy.algorithm.carry_size)}

    def view(self, state: State, tick: jax.Array) -> State:
        joined = self.command(actuation.arrived(state.agent))
        agent = state.inner["agent"].replace(
            commands={name: joined[at] for name, at in self.columns.items()},
            encoder_bias=state.agent.encoder_bias,
        )
        clocks = {name: self.steps * getattr(state, name) + tick for name in ("step", "age")}
        return state.replace(agents=(agent,), scene=self.task.scene, inner=None, **clocks)

    def act(self, state: State, tick: jax.Array) -> tuple[State, jax.Array]:
        view, (key, send_key) = episode.next_keys(self.view(state, tick), 2)
        config = self.task.config
        drawn = actuation.draw_imperfections(view.agent, key, config, {})
        begun = view.with_agent(latency=drawn.latency, delay=drawn.delay)
        view = episode.select(view.age == 0, begun, view)
        view, obs, _ = World(self.task, self.guards, {}).observe(view)
        action, carry = self.policy(obs[self.policy.algorithm.actor_group][0], state.inner["carry"])
        view = actuation.send(view, action, send_key, config, {})
        ctrl = actuation.controls(view, self.task.actions, config.actuation.clamp)
        inner = {"agent": view.agent.replace(commands={}), "carry": carry}
        return state.replace(inner=inner, persistent=view.persistent), ctrl


def _only_acting(task: Task, group: str) -> Task:
    """The policy's task with just its commands, one observation group and its actions."""
    others: dict[str, Any] = {name: {} for name in task.observations.groups if name != group}
    if group != PRIVILEGED:
        task = task.model_copy(update={"observations": task.observations.model_copy(update=others)})
    return task.model_copy(update={"rewards": {}, **{section: {} for section in NOT_RUN}})


def _require_fit(task: Task, robot: RobotConfig, scene: Scene) -> None:
    """Raise unless the frozen policy fits the scene's robot, and its step divides the scene's."""
    if task.make or task.cameras or task.policy or task.opponent or task.clip:
        raise UserError(
            "task.policy must be of a task of terms, without a camera, a clip, an opponent or a "
            "policy of its own."
        )
    steps = scene.control_dt / task.control_dt
    if abs(steps - round(steps)) > 1e-6 or scene.substeps % max(round(steps), 1):
        raise UserError(
            f"task.policy acts every {task.control_dt:g} s. Make task.control_dt a multiple of "
            "that, and robot.substeps a multiple of their ratio."
        )
    for key in RELIED_ON:
        theirs, ours = getattr(robot, key), scene.robot_values.get(key)
        if None not in (theirs, ours) and theirs not in ({}, ours):
            raise UserError(
                f"task.policy was trained on {robot.name} with robot.{key}={theirs}, and "
                f"this run has {ours}. Use that run's robot and its settings."
            )
