"""Terms for a legged robot whose arm follows a target.

The target is in the heading frame: ahead of and to the left of the base, and above the ground. So
it travels with the robot, and the arm must make up for the body's sway.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.state import State
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.robot import Robot
from rlpipe.robots.workspace import reachable_points

TARGET, POINTS = "tool", 2048


def tool_command(state: State, key: jax.Array, spread: float) -> jax.Array:
    """A command that draws a tool position in m, with joints within `spread` rad of default."""
    points = jnp.asarray(_reachable_points(state.robot, spread))
    return points[jax.random.randint(key, (), 0, len(points))]


@functools.cache
def _reachable_points(robot: Robot, spread: float) -> np.ndarray:
    """(points, 3): tool positions of the standing robot, in arm poses that add no contact."""
    if not robot.in_carried_arm.any():
        raise UserError(
            "the policy moves no arm. Attach one in task.scene, or name the robot's own tool in "
            "robot.end_effector; and set task.whole_body=true."
        )
    points = reachable_points(robot, robot.in_carried_arm, spread, POINTS)
    if len(points) < POINTS / 20:
        raise UserError(
            "nearly every pose of the arm collides. Attach it elsewhere, or lower spread."
        )
    home = geometry.posed(robot.model, robot.model.key("home").qpos)
    local = np.array([geometry.to_local(home, robot.base, point) for point in points])
    return np.array(local + np.array([0, 0, robot.info.height]), np.float32)


def tool_target(state: State) -> jax.Array:
    """The target's position (3,) in m, world frame."""
    target = state.commands[TARGET]
    level = state.base_pos[:2] + target[:2] @ kinematics.heading(state.base_quat)
    return jnp.append(level, state.base_pos[2] - state.support.height + target[2])


def tool_offset(state: State) -> jax.Array:
    """(3,): the offset from the tool to its target in m, base frame."""
    return kinematics.unrotate(state.base_quat, tool_target(state) - state.tip.pos)


def tool_error(state: State) -> jax.Array:
    """The distance from the tool to its target, in m."""
    return jnp.linalg.norm(tool_offset(state))


def track_tool(state: State, width: float) -> jax.Array:
    """The reward exp(-`tool_error` / `width`)."""
    return jnp.exp(-tool_error(state) / width)
