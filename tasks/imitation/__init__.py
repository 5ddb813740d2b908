"""Terms for following the scene's clip. `rlpipe.env.playback.ClipCommand` plays it."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial.transform import Rotation

from rlpipe.env import kinematics, playback
from rlpipe.env.actions import Action
from rlpipe.env.observations import without_wheels
from rlpipe.env.state import State
from rlpipe.env.terms import at_episode_end
from rlpipe.robots import geometry
from rlpipe.robots.infer import anatomy
from rlpipe.robots.robot import Robot
from rlpipe.scene.motion.clip import body_frames, in_heading_frame
from rlpipe.scene.scene import Scene

FARTHEST_M = 0.5  # the observed position error is clipped to this length


class Reference(NamedTuple):
    """The reference motion that the terms track, with one row per frame; or one frame of it."""

    pos: Any  # of the base, in the world
    quat: Any
    lin_vel: Any  # of the base, in its own frame
    ang_vel: Any
    bodies: Any  # (frames, bodies, 3): m from the base, in the heading frame
    foot_heights: Any  # (frames, feet): m of each sole's lowest point above the floor
    preview: Any  # see `ahead`


@cache
def _bodies(robot: Robot) -> list[str]:
    return [robot.model.body(body).name for body in geometry.subtree(robot.model, robot.base)]


@cache
def _reference(scene: Scene) -> Reference:
    clip, robot = scene.clip, scene.robots[0]
    assert clip
    names = _bodies(robot)
    places, quats = body_frames(scene.model, clip.qpos, geometry.subtree(scene.model, robot.base))
    turn, feet = Rotation.from_quat(quats[:, 0], scalar_first=True), robot.info.feet
    local = in_heading_frame(places, quats)
    rates = clip.qvel[:, robot.root[1] :][:, :6] if feet else np.zeros((len(places), 6))
    lin_vel, ang_vel = turn.inv().apply(rates[:, :3].astype(float)), rates[:, 3:]
    heights, soles = np.zeros((len(places), len(feet))), [names.index(foot.body) for foot in feet]
    for index, (foot, body) in enumerate(zip(feet, soles, strict=True)):
        up, spheres = (
            Rotation.from_quat(quats[:, body], scalar_first=True).as_matrix()[:, 2],
            np.array(foot.spheres),
        )
        heights[:, index] = places[:, body, 2] + (up @ spheres[:, :3].T - spheres[:, 3]).min(axis=1)
    gravity = turn.inv().apply([0, 0, -1.0])
    preview = np.hstack(
        [
            lin_vel,
            ang_vel,
            gravity[:, :2],
            places[:, 0, 2:],
            local[:, soles].reshape(len(local), -1),
        ]
    )
    tables = Reference(places[:, 0], quats[:, 0], lin_vel, ang_vel, local, heights.clip(0), preview)
    return jax.tree.map(lambda table: table.astype(np.float32), tables)


def _now(state: State) -> Reference:
    """The reference's current frame."""
    row = playback.frame(state)
    return jax.tree.map(lambda table: jnp.asarray(table)[row], _reference(state.scene))


def clip_offset(robot: Robot, limbs: float, others: float, control_dt: float) -> Action:
    """An action of servo targets around the clip's next pose, with velocity feed-forward.

    A unit of action is `robot.action_scale` times `limbs` for the legs, and `others` for the rest.
    """
    model, info, count = robot.model, robot.info, len(robot.joints)
    legs = anatomy.limb_joints(model, [model.body(foot.body).id for foot in info.feet])
    factors = np.where(np.isin(robot.joint_ids, legs) if legs else True, limbs, others)
    kp, kd = robot.gains
    lead = np.where(robot.has_angle, kd / np.maximum(kp, 1e-9) - control_dt / 2, 1)
    levers = robot.moments[np.arange(count), robot.dof_ids]
    scales, lead = np.array(factors * info.action_scale, np.float32), np.array(lead, np.float32)

    def control(action: jax.Array, _: jax.Array, command: jax.Array) -> jax.Array:
        return levers * (command[:count] + lead * command[count:]) + scales * action

    return Action(robot.joints, info.actuators, control, reads_command=True)


def base_lin_vel(state: State) -> jax.Array:
    """The base's linear velocity in m/s, base frame."""
    return state.base_lin_vel


def base_ang_vel(state: State) -> jax.Array:
    """The base's angular velocity in rad/s, base frame."""
    return state.base_ang_vel


def projected_gravity(state: State) -> jax.Array:
    """The direction of gravity as a unit vector, base frame."""
    return state.projected_gravity


def joint_error(state: State) -> jax.Array:
    """The clip's joint positions minus those that the encoders read, in rad."""
    return _joint_gaps(state) - without_wheels(state.robot, state.agent.encoder_bias)


def _joint_gaps(state: State) -> jax.Array:
    angles = jnp.asarray(playback.clip_of(state).qpos[:, state.robot.qpos_ids])
    return without_wheels(state.robot, angles[playback.frame(state)] - state.joint_pos)


def position_error(state: State) -> jax.Array:
    """The offset from the base to the clip's in m, base frame, clipped to `FARTHEST_M`."""
    offset = kinematics.unrotate(state.base_quat, _now(state).pos - state.base_pos)
    return offset / jnp.maximum(jnp.linalg.norm(offset) / FARTHEST_M, 1)


def orientation_error(state: State) -> jax.Array:
    """The rotation from the base to the clip's, base frame: twice its quaternion's vector part.

    For small errors, that is the rotation vector in rad.
    """
    turn = kinematics.multiply(
        state.base_quat * np.array([1, -1, -1, -1], np.float32), _now(state).quat
    )
    return 2 * jnp.where(turn[0] < 0, -turn[1:], turn[1:])


def ahead(state: State, seconds: Sequence[float]) -> jax.Array:
    """A preview of the clip's base and feet, at each of `seconds` from now.

    That is the base's linear and angular velocity and gravity's x and y in its own frame, its
    height, and each foot's body from the base, in the heading frame.
    """
    steps = np.round(np.array(seconds) / state.scene.control_dt).astype(int)
    return jnp.asarray(_reference(state.scene).preview)[playback.frame(state, steps)]


def _body_gaps(state: State) -> jax.Array:
    """(bodies, 3): the clip's body positions minus the robot's in m, each in its heading frame."""
    bodies = state.bodies(_bodies(state.robot))
    heading = bodies.quat[0] * np.array([1, 0, 0, 1], np.float32)
    heading /= jnp.maximum(jnp.linalg.norm(heading), 1e-6)
    return _now(state).bodies - kinematics.unrotate(heading, bodies.pos - bodies.pos[0])


def body_error(state: State) -> jax.Array:
    """The mean distance in m between the robot's bodies and the clip's, in the heading frame."""
    return jnp.linalg.norm(_body_gaps(state), axis=1).mean()


def foot_error(state: State) -> jax.Array:
    """(feet, 3): each foot's error in m; x and y in the heading frame, z of the sole's height."""
    soles = np.array([_bodies(state.robot).index(foot.body) for foot in state.robot.info.feet])
    heights = _now(state).foot_heights - jnp.maximum(state.feet.height, 0)
    return jnp.column_stack([_body_gaps(state)[soles, :2], heights])


def _closeness(error: jax.Array, width: float) -> jax.Array:
    """A kernel from 1 to 0. Unlike a Gaussian, it has a slope both near zero and far from it."""
    return 1 / (1 + error / width)


def track_bodies(state: State, width: float) -> jax.Array:
    """A reward from 0 to 1 for a small `body_error`. It is 0.5 at `width` m."""
    return _closeness(body_error(state), width)


def track_joints(state: State, width: float) -> jax.Array:
    """The mean reward for tracking the joint angles, which `body_error` leaves partly free."""
    return _closeness(jnp.abs(_joint_gaps(state)), width).mean()


def track_feet(state: State, width: float) -> jax.Array:
    """A reward for tracking the soles' heights. Without it, a robot slides and lifts no foot."""
    return _closeness(jnp.abs(foot_error(state)[:, 2]), width).mean()


def track_position(state: State, width: float) -> jax.Array:
    """A reward for tracking the base's world position. It is 0.5 at an error of `width` m."""
    return _closeness(jnp.linalg.norm(_now(state).pos - state.base_pos), width)


def track_orientation(state: State, width: float) -> jax.Array:
    """A reward for tracking the base's orientation. It is 0.5 at an error of about `width` rad."""
    return _closeness(jnp.linalg.norm(orientation_error(state)), width)


def track_velocity(state: State, width: float) -> jax.Array:
    """A reward for tracking the base-frame linear velocity. It is 0.5 at `width` m/s."""
    return _closeness(jnp.linalg.norm(_now(state).lin_vel - state.base_lin_vel), width)


def track_turning(state: State, width: float) -> jax.Array:
    """A reward for tracking the base-frame angular velocity. It is 0.5 at `width` rad/s."""
    return _closeness(jnp.linalg.norm(_now(state).ang_vel - state.base_ang_vel), width)


def foot_slip(state: State) -> jax.Array:
    """The horizontal speed in m/s of the feet in contact, averaged over all feet."""
    return jnp.mean(state.feet.contact * jnp.linalg.norm(state.feet.vel[:, :2], axis=1))


def astray(state: State, height: float, angle: float, bodies: float) -> jax.Array:
    """Whether the robot has strayed from the clip. A robot without legs never has.

    It has if the base's height is off by a share `height` of the standing height, its tilt by
    `angle` rad, or if `body_error` is over a share `bodies` of the standing height.
    """
    info = state.robot.info
    if not info.feet:
        return jnp.zeros((), bool)
    base = _now(state)
    down = kinematics.unrotate(base.quat, jnp.array([0.0, 0, -1]))
    tilted = jnp.sum(down * state.projected_gravity) < jnp.cos(angle)
    sunk = jnp.abs(base.pos[2] - state.base_pos[2]) > height * info.height
    return tilted | sunk | (body_error(state) > bodies * info.height)


@at_episode_end
def success(state: State) -> jax.Array:
    """Whether the episode has lasted to the end of its clip, or to its time limit."""
    return ~state.terminated


def ghost(state: State) -> jax.Array:
    """(1, nq): the clip's qpos, moved to where the robot is, so that a video can hold both."""
    qpos = jnp.asarray(playback.clip_of(state).qpos)[playback.frame(state)]
    if state.robot.info.feet:
        start = state.robot.root[0]
        qpos = qpos.at[start : start + 2].set(state.base_pos[:2])
    return qpos[None]
