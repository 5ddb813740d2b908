"""Terms for getting back on the feet after a fall, with any number of legs."""

from functools import cache

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.env.observations import without_wheels
from rlpipe.env.state import State
from rlpipe.env.terms import at_episode_end
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.scene.lean import without_decoration
from rlpipe.scene.scene import Scene

DROP_S = 1.2  # how long each drop is simulated, for the robot to come to rest


def fallen(state: State, key: jax.Array, falls: int) -> State:
    """A reset event that picks a lying pose, from `falls` drops in random orientations."""
    poses = jnp.asarray(_fallen_poses(state.scene, falls))
    return state.with_physics(qpos=poses[jax.random.randint(key, (), 0, len(poses))])


@cache
def _fallen_poses(scene: Scene, falls: int) -> np.ndarray:
    """The final qpos of the drops that did not end on the feet, simulated once in plain MuJoCo."""
    robot, rng = scene.robots[0], np.random.default_rng(0)
    model, (start, _) = without_decoration(scene.spec, scene.model), robot.root
    data, home, poses = mujoco.MjData(model), model.key("home"), []
    low, high = geometry.limits(model, robot.joint_ids.tolist()) - robot.default_pose
    floor = home.qpos[start + 2] - robot.info.height
    for _ in range(falls):
        mujoco.mj_resetDataKeyframe(model, data, home.id)
        data.qpos[start + 2] = floor + 2 * robot.info.height
        data.qpos[start + 3 : start + 7] = rng.normal(size=4)
        mujoco.mj_normalizeQuat(model, data.qpos)
        moved = rng.uniform(low, high) * robot.has_angle
        data.ctrl[robot.actuator_ids] += moved * robot.moments[np.arange(len(moved)), robot.dof_ids]
        mujoco.mj_step(model, data, round(DROP_S / model.opt.timestep))
        upright = data.xmat[robot.base, 8] > 0.8
        if not (upright and data.qpos[start + 2] - floor > 0.6 * robot.info.height):
            poses.append(data.qpos.copy())
    if not poses or np.median(poses, axis=0)[start + 2] < floor:
        raise UserError(
            "the robot's body must touch the ground. Set robot.collisions=floor or all."
        )
    return np.array(poses, np.float32)


def upright(state: State) -> jax.Array:
    """Uprightness from 0 on the back to 1. It is linear in the angle, so it always has a slope."""
    gravity = state.projected_gravity
    return 1 - jnp.arctan2(jnp.linalg.norm(gravity[:2]), -gravity[2]) / np.pi


def _righted(state: State) -> jax.Array:
    """A gate that rises from 0 to 1 as the base comes the right way up."""
    return jnp.clip(4 * upright(state) - 2.7, 0, 1)


def height(state: State) -> jax.Array:
    """The base's height as a share of its standing height, once it is the right way up."""
    return _righted(state) * jnp.minimum(state.base_height / state.robot.info.height, 1)


def pose_distance(state: State) -> jax.Array:
    """The joints' root mean square distance from the default pose, in rad."""
    away = without_wheels(state.robot, state.joint_pos - state.robot.default_pose)
    return jnp.sqrt(jnp.mean(jnp.square(away)))


def posture(state: State, width: float) -> jax.Array:
    """A reward up to 1 for being near the default pose, once the base is the right way up."""
    distance = pose_distance(state) / width
    return _righted(state) * (jnp.exp(-distance) + jnp.exp(-distance / 4)) / 2


def spin(state: State, free: float) -> jax.Array:
    """The base's angular speed in excess of `free`, in rad/s."""
    return jnp.maximum(jnp.linalg.norm(state.base_ang_vel) - free, 0)


def stands(state: State) -> jax.Array:
    """Whether the tilt is under 15 degrees, the height over 80%, and the pose within 0.2 rad."""
    tall = state.base_height > 0.8 * state.robot.info.height
    return (upright(state) > 1 - 15 / 180) & tall & (pose_distance(state) < 0.2)


@at_episode_end
def success(state: State) -> jax.Array:
    """Whether the robot `stands` at the end of the episode."""
    return stands(state)
