"""From an action to MuJoCo's ctrl, through a link that is late and loses messages."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.terms import Task
from rlpipe.env.state import AgentState, State
from rlpipe.env.terms import Knobs
from rlpipe.robots.scene import Robot


def queue_length(task: Task) -> int:
    """Enough past actions for the longest latency that the config or a curriculum asks for."""
    ramps = [term for term in task.curriculum.values() if term.key.endswith("actuation.latency")]
    longest = max([task.actuation.latency[1], *(np.max([t.start, t.end]) for t in ramps)])
    return math.ceil(longest / task.control_dt) + 1


def draw_imperfections(agent: AgentState, key: jax.Array, task: Task, knobs: Knobs) -> AgentState:
    """Those that stay the same for one episode."""
    low, high = knobs.get("task.actuation.latency", task.actuation.latency)
    bias = knobs.get("task.actuation.encoder_bias", task.actuation.encoder_bias)
    draws = jax.random.uniform(key, (len(agent.action) + 2,))
    return agent.replace(
        latency=(low + (high - low) * draws[0]) / task.control_dt,
        delay=draws[1],
        encoder_bias=bias * (2 * draws[2:] - 1),
    )


def send(state: State, action: jax.Array, key: jax.Array, task: Task, knobs: Knobs) -> State:
    action = jnp.clip(action, -task.action_clip, task.action_clip)
    arrived, sent = action, state.agent.sent
    if task.actuation.drop_share or "task.actuation.drop_share" in knobs:
        share = knobs.get("task.actuation.drop_share", task.actuation.drop_share)
        arrived = jnp.where(jax.random.uniform(key) < share, sent[0], action)
    sent = jnp.concatenate([arrived[None], sent[:-1]])
    return state.with_agent(action=action, previous_action=state.action, sent=sent)


def controls(state: State) -> jax.Array:
    """The whole model's ctrl. A latency between two steps blends the actions on either side."""
    ctrl = jnp.asarray(state.scene.model.key("home").ctrl, jnp.float32)
    for view in state.views():
        agent = view.agent
        weights = jnp.maximum(0, 1 - jnp.abs(jnp.arange(len(agent.sent)) - agent.latency))
        action = jnp.sum(weights[:, None] * agent.sent, axis=0)
        # A servo closes its loop on the biased encoder.
        ctrl += spread(view.robot, action * action_scale(view.robot) - agent.encoder_bias)
    return ctrl


def action_scale(robot: Robot) -> np.ndarray:
    return np.array(robot.about.action_scale, np.float32)


def spread(robot: Robot, values: jax.Array) -> jax.Array:
    """One value per joint, placed at its actuator among zeros for all the others."""
    places = np.eye(robot.model.nu, dtype=np.float32)[robot.actuator_ids]
    return jnp.matmul(values, places, precision="highest")
