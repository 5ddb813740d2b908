"""From an action to MuJoCo's ctrl, with latency, dropped messages and encoder bias."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.config.sections.task import Task
from rlpipe.env.actions import Action, joint_position
from rlpipe.env.observations import joint_pos
from rlpipe.env.state import AgentState, State
from rlpipe.env.terms import Overrides, bind_all, blaming
from rlpipe.errors import UserError
from rlpipe.robots.infer.motors import is_servo
from rlpipe.robots.robot import Robot
from rlpipe.scene.scene import Scene

UNLIMITED = (-np.inf, np.inf)
TARGETS = {int(mujoco.mjtTrn.mjTRN_JOINT): "jnt", int(mujoco.mjtTrn.mjTRN_TENDON): "tendon"}


def queue_length(task: Task) -> int:
    """The number of past actions that the longest latency of the config or a curriculum needs."""
    ramps = [term for term in task.curriculum.values() if term.key.endswith("actuation.latency")]
    longest = max([task.actuation.latency[1], *(np.max([t.start, t.end]) for t in ramps)])
    return math.ceil(longest / task.control_dt) + 1


def draw_imperfections(
    agent: AgentState, key: jax.Array, task: Task, overrides: Overrides
) -> AgentState:
    """Draw an episode's action latency, observation delay and encoder bias."""
    low, high = overrides.get("task.actuation.latency", task.actuation.latency)
    bias = overrides.get("task.actuation.encoder_bias", task.actuation.encoder_bias)
    draws = jax.random.uniform(key, (len(agent.encoder_bias) + 2,))
    return agent.replace(
        latency=(low + (high - low) * draws[0]) / task.control_dt,
        delay=draws[1],
        encoder_bias=bias * (2 * draws[2:] - 1),
    )


def send(
    state: State, action: jax.Array, key: jax.Array, task: Task, overrides: Overrides
) -> State:
    """Clip an action and queue it for the motors. A dropped action repeats the one before."""
    action = jnp.clip(action, -task.action_clip, task.action_clip)
    arrived, sent = action, state.agent.sent
    if task.actuation.drop_share or "task.actuation.drop_share" in overrides:
        share = overrides.get("task.actuation.drop_share", task.actuation.drop_share)
        arrived = jnp.where(jax.random.uniform(key) < share, sent[0], action)
    sent = jnp.concatenate([arrived[None], sent[:-1]])
    return state.with_agent(action=action, previous_action=state.action, sent=sent)


def bind_actions(task: Task, scene: Scene, robot: Robot) -> list[Action]:
    """The task's action terms for one robot, in the order of their slices."""
    found, owners = [], dict[str, str]()
    for term in bind_all("actions", task.actions).values():
        action = term({}, scene if hasattr(term.function, "takes_scene") else robot)
        if not isinstance(action, Action):
            raise UserError(f"{term.key} must return an rlpipe.env.actions.Action.")
        with blaming(term.key):
            for name in action.actuators:
                robot.model.actuator(name)
        for name in action.actuators:
            if owners.setdefault(name, term.key) != term.key:
                raise UserError(f"{term.key} and {owners[name]} both drive '{name}'. Keep one.")
        found.append(action)
    return found or [joint_position(robot)]


def check_controls(task: Task, robot: Robot, terms: Sequence[Action], command_size: int) -> None:
    """Trace each action term once, so that a fault in it is named by its key."""
    for name, term in zip(task.actions, terms, strict=False):
        key, sizes = f"task.actions.{name}", (len(term.names), len(robot.joints), command_size)
        with blaming(key):
            inputs = (jax.ShapeDtypeStruct((size,), np.float32) for size in sizes)
            shape = jax.eval_shape(lambda *given, term=term: term(*given), *inputs).shape
        if shape != (count := len(term.actuators),):
            raise UserError(f"{key}: its control has shape {shape}, for {count} actuators.")


def drives(actions: Sequence[Sequence[Action]]) -> dict[str, str]:
    """The actuators that action terms turn from position servos into "velocity" or "torque"."""
    every = [action for terms in actions for action in terms]
    every += [own for action in every if action.inner for own in action.inner.task.actions[0]]
    return {name: action.drive for action in every if action.drive for name in action.actuators}


def arrived(agent: AgentState) -> jax.Array:
    """The action that takes effect now. A latency between two steps blends those on either side."""
    weights = jnp.maximum(0, 1 - jnp.abs(jnp.arange(len(agent.sent)) - agent.latency))
    return jnp.sum(weights[:, None] * agent.sent, axis=0)


def controls(state: State, actions: Sequence[Sequence[Action]], clamp: bool = False) -> jax.Array:
    """The whole model's ctrl."""
    ctrl = jnp.asarray(state.scene.model.key("home").ctrl, jnp.float32)
    for view, terms in zip(state.views(), actions, strict=True):
        agent, action = view.agent, arrived(view.agent)
        command = view.command if view.commands else jnp.zeros(0)
        ctrl += offsets(view.robot, terms, action, joint_pos(view), command, agent.encoder_bias)
    return clamped(ctrl, state.scene.model) if clamp else ctrl


def clamped(ctrl: jax.Array, model: mujoco.MjModel) -> jax.Array:
    """Clamp ctrl to `ctrl_ranges`."""
    low, high = ctrl_ranges(model).T
    return jnp.minimum(jnp.maximum(ctrl, low), high)


def ctrl_ranges(model: mujoco.MjModel) -> np.ndarray:
    """Each actuator's ctrlrange (actuators, 2), cut for a servo to its joint's or tendon's range.

    A side without a limit is infinite. The float32 bounds are rounded inwards.
    """
    ranges = np.where(model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, UNLIMITED)
    for actuator, (target, _) in enumerate(model.actuator_trnid):
        kind = TARGETS.get(int(model.actuator_trntype[actuator]))
        if kind and is_servo(model, actuator) and getattr(model, f"{kind}_limited")[target]:
            lengths = getattr(model, f"{kind}_range")[target] * model.actuator_gear[actuator, 0]
            ranges[actuator] = np.clip(np.sort(lengths), *ranges[actuator])
    rounded = ranges.astype(np.float32)
    outside = np.stack([rounded[:, 0] < ranges[:, 0], rounded[:, 1] > ranges[:, 1]], axis=1)
    return np.where(outside, np.nextafter(rounded, rounded[:, ::-1]), rounded)


def offsets(
    robot: Robot,
    terms: Sequence[Action],
    action: jax.Array,
    readings: jax.Array,
    command: jax.Array,
    encoder_bias: jax.Array | None = None,
) -> jax.Array:
    """What one agent's action adds to the keyframe's ctrl. `readings` is the term `joint_pos`."""
    ends = np.cumsum([len(term.names) for term in terms])
    parts = zip(terms, jnp.split(action, ends[:-1]), strict=True)
    values = jnp.concatenate([term(part, readings, command) for term, part in parts])
    if encoder_bias is not None:  # a position servo closes its loop on the biased encoder
        servos = [None if term.drive else name for term in terms for name in term.actuators]
        values -= _product(encoder_bias, [[a == b for b in servos] for a in robot.info.actuators])
    ids = [robot.model.actuator(name).id for term in terms for name in term.actuators]
    return _product(values, np.eye(robot.model.nu)[ids])


def _product(values: jax.Array, places: Any) -> jax.Array:
    """Scatter values by a matrix of zeros and ones, which is exact and converts to ONNX."""
    return jnp.matmul(values, np.asarray(places, np.float32), precision="highest")
