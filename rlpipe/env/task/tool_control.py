"""Differential inverse kinematics of an arm, in operations that the export can hold."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.infer.motors import is_servo
from rlpipe.robots.robot import Robot

LEVER_M = 0.1  # an error of 1 rad/s weighs as much as one of this many m/s
DAMPING_M = 0.02
UPRIGHT, HOMING, BRAKING = 8.0, 1.0, 8.0  # 1/s: of the tool's tilt, of spare joints, at a limit
TOP_SPEED = 3.0  # rad/s


class ToolChain:
    """The joints from the base to the tool, as screws in the world in the default pose."""

    def __init__(self, robot: Robot) -> None:
        model, info, ids = robot.model, robot.info, robot.joint_ids
        if not info.tool_axes:
            raise UserError("it is for an arm at a table. Set task.table=true.")
        hand, data = model.body(str(info.hand)).id, geometry.posed(model, model.key("home").qpos)
        servos = all(is_servo(model, actuator) for actuator in robot.actuator_ids)
        if not servos or ids.tolist() != [j for j in geometry.chain(model, hand) if j in ids]:
            raise UserError(
                "it needs position servos on a single chain of joints, in their order from the "
                "base. Use rlpipe.env.actions.joint_position_delta for this arm."
            )
        self.hinges = model.jnt_type[ids] == int(mujoco.mjtJoint.mjJNT_HINGE)
        self.axes, self.anchors = (
            np.array(data.xaxis[ids], np.float32),
            np.array(data.xanchor[ids], np.float32),
        )
        rotation = data.xmat[hand].reshape(3, 3)
        self.tip = np.array(data.xpos[hand] + rotation @ info.tip, np.float32)
        self.approach = np.array(rotation @ info.tool_axes[0], np.float32)
        limits = np.where(model.jnt_limited[ids, None], model.jnt_range[ids], [-1e3, 1e3])
        self.low, self.high = np.array(limits.T - robot.default_pose, np.float32)

    def jacobian(self, moved: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The tool's Jacobian (6, joints), linear and then angular, and its pointing direction.

        `moved` are the joints' positions minus the default pose.
        """
        sines, cosines = jnp.sin(moved), jnp.cos(moved)
        rotation, shift, columns = jnp.asarray(np.eye(3, dtype=np.float32)), jnp.zeros(3), []
        for index, (axis, anchor) in enumerate(zip(self.axes, self.anchors, strict=True)):
            own, pivot = slice(index, index + 1), shift + _times(rotation, anchor)
            columns.append((_times(rotation, axis), pivot))
            if self.hinges[index]:
                skew = np.cross(np.eye(3, dtype=np.float32), axis)
                turn = (
                    np.eye(3, dtype=np.float32)
                    + sines[own] * skew
                    + (1 - cosines[own]) * (skew @ skew)
                )
                rotation = jnp.sum(rotation[:, :, None] * turn[None], axis=1)
                shift = pivot - _times(rotation, anchor)
            else:
                shift += columns[-1][0] * moved[own]
        axes, pivots = (jnp.concatenate([c[part][:, None] for c in columns], 1) for part in (0, 1))
        turning = self.hinges.astype(np.float32)
        arms = (shift + _times(rotation, self.tip))[:, None] - pivots
        linear = turning * _cross(axes, arms) + (1 - turning) * axes
        return jnp.concatenate([linear, turning * axes]), _times(rotation, self.approach)

    def joint_speeds(self, moved: jax.Array, wanted: jax.Array) -> jax.Array:
        """Joint speeds for `wanted`: vx, vy, vz and yaw rate. Others help a joint at its limit."""
        jacobian, pointing = self.jacobian(moved)
        twist = jnp.concatenate(
            [wanted[:3], UPRIGHT * -pointing[1:2], UPRIGHT * pointing[:1], wanted[3:]]
        )
        weights = jnp.array([1, 1, 1, LEVER_M, LEVER_M, LEVER_M])
        jacobian, twist = weights[:, None] * jacobian, weights * twist
        slowest = jnp.maximum(BRAKING * (self.low - moved), -TOP_SPEED)
        fastest = jnp.minimum(BRAKING * (self.high - moved), TOP_SPEED)
        speeds, free = -HOMING * moved, jnp.ones_like(moved)
        for _ in range(2):
            ideal = speeds + free * least_squares(jacobian * free, twist - _times(jacobian, speeds))
            speeds = jnp.minimum(jnp.maximum(ideal, slowest), fastest)
            free = jnp.maximum(1 - 2 * jnp.abs(ideal - speeds), 0)
        return speeds


def least_squares(matrix: jax.Array, target: jax.Array) -> jax.Array:
    """The x that minimises |matrix x - target|^2 + |DAMPING_M x|^2, by Gram-Schmidt.

    The normal equations would lose twice the digits, and ONNX has no solver.
    """
    rows, count = matrix.shape
    damping = DAMPING_M * np.eye(count, count + 1, dtype=np.float32)
    rest = jnp.concatenate([jnp.concatenate([matrix, target[:, None]], axis=1), damping])
    for _ in range(count):
        column, rest = rest[:, :1], rest[:, 1:]
        rest -= column * jnp.sum(column * rest, axis=0) / jnp.sum(column * column)
    return rest[rows:].reshape(count) / -DAMPING_M


def _times(matrix: jax.Array, vector: jax.Array | np.ndarray) -> jax.Array:
    return jnp.sum(matrix * vector, axis=1)


def _cross(a: jax.Array, b: jax.Array) -> jax.Array:
    """Column-wise cross product of two (3, n) arrays."""

    def rolled(vectors: jax.Array, by: int) -> jax.Array:
        return jnp.concatenate([vectors[by:], vectors[:by]])

    return rolled(a, 1) * rolled(b, 2) - rolled(a, 2) * rolled(b, 1)
