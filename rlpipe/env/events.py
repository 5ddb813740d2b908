"""Events for any robot: resets, pushes and randomisation. Each returns a changed state."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.state import State
from rlpipe.errors import UserError, suggest
from rlpipe.robots.geometry import subtree, welded_to
from rlpipe.robots.infer.motors import servo_gains
from rlpipe.robots.names import by_name, matching, names_of
from rlpipe.robots.robot import Robot

Range = Sequence[float]


def uniform(key: jax.Array, bounds: Range, shape: tuple[int, ...] = ()) -> jax.Array:
    """Sample uniformly from [low, high]."""
    low, high = bounds
    return low + (high - low) * jax.random.uniform(key, shape)


def reset_base(state: State, key: jax.Array, speed: float) -> State:
    """Give the base a random heading, and a velocity of up to `speed` m/s and rad/s per axis."""
    position, velocity = state.robot.root
    draws = uniform(key, (-1, 1), (7,))
    heading = kinematics.axis_angle(jnp.array([0.0, 0.0, 1.0]), jnp.pi * draws[6])
    quat = kinematics.multiply(heading, state.base_quat)
    return state.with_physics(
        qpos=state.qpos.at[position + 3 : position + 7].set(quat),
        qvel=state.qvel.at[velocity : velocity + 6].set(speed * draws[:6]),
    )


def reset_joints(state: State, key: jax.Array, offset: float, speed: float) -> State:
    """Randomise the joints' positions by ±`offset` rad, and their velocities in ±`speed` rad/s.

    Positions stay within their limits, and closed kinematic loops stay closed.
    """
    robot, model = state.robot, state.scene.model
    limited, bounds = model.jnt_limited[robot.joint_ids, None], model.jnt_range[robot.joint_ids]
    low, high = np.where(limited, bounds, [-np.inf, np.inf]).T
    draws = uniform(key, (-1, 1), (2, len(robot.joints)))
    angles = jnp.clip(state.joint_pos + offset * draws[0], low, high)
    qpos = state.qpos.at[robot.qpos_ids].set(angles)
    if robot.followers.any():
        qpos += (angles - state.joint_pos) @ robot.followers
    return state.with_physics(qpos=qpos, qvel=state.qvel.at[robot.dof_ids].set(speed * draws[1]))


def push(state: State, key: jax.Array, speed: float) -> State:
    """Add a random velocity of up to `speed` m/s to the base, along the world's x and y."""
    start = state.robot.root[1]
    kick = speed * uniform(key, (-1, 1), (2,))
    return state.with_physics(qvel=state.qvel.at[start : start + 2].add(kick))


def randomize(
    state: State,
    key: jax.Array,
    field: str,
    range: Range,
    operation: str = "scale",
    names: str | Sequence[str] | None = None,
    columns: Sequence[int] | None = None,
    shared: bool = False,
) -> State:
    """Scale, add to or set any real-valued field of MjModel, uniformly within `range`.

    `names` picks rows: patterns, or "robot" (its bodies), "base", "feet" or "joints". `shared`
    draws one number for all.
    """
    value = state.field(field)
    table = value.reshape(1, -1) if field.startswith("opt.") else value.reshape(len(value), -1)
    chosen = np.zeros(table.shape, bool)
    rows = np.arange(len(table)) if names is None else _rows(state, field, names)
    chosen[np.ix_(rows, np.arange(table.shape[1]) if columns is None else np.array(columns))] = True
    draws = uniform(key, range, () if shared else table.shape)
    results = {"scale": table * draws, "add": table + draws, "set": draws}
    if operation not in results:
        raise UserError(f"operation={operation} is unknown. {suggest(operation, results)}")
    return state.with_field(
        field, jnp.where(chosen, results[operation], table).reshape(value.shape)
    )


def _rows(state: State, field: str, names: str | Sequence[str]) -> np.ndarray:
    """The indices of the rows of a model field that `names` picks."""
    if field.startswith("opt."):
        raise UserError(f"{field} has no rows for `names` to pick. Use columns.")
    model, info = state.scene.model, state.robot.info
    kind, owners = _row_owners(model, field)
    roles = {
        ("robot", "body"): [model.body(body).name for body in subtree(model, state.robot.base)],
        ("base", "body"): [info.base],
        ("feet", "body"): [foot.body for foot in info.feet],
        ("feet", "geom"): [geom for foot in info.feet for geom in foot.geoms],
        ("joints", "joint"): info.joints,
        ("joints", "actuator"): info.actuators,
    }
    patterns = roles.get((names, kind), [names]) if isinstance(names, str) else names
    return np.flatnonzero(np.isin(owners, matching(patterns, [*dict.fromkeys(owners)], "names")))


def _row_owners(model: mujoco.MjModel, field: str) -> tuple[str, list[str]]:
    """The kind of part that a field describes, such as "joint", and that part's name by row."""
    joints, bodies = np.array(names_of(model, "joint")), np.array(names_of(model, "body"))
    match prefix := field.split("_")[0]:
        case "dof" | "qfrc":
            return "joint", joints[model.dof_jntid].tolist()
        case "qpos0" | "qpos":
            return "joint", joints.repeat(np.diff([*model.jnt_qposadr, model.nq])).tolist()
        case "mocap":
            return "body", bodies[model.body_mocapid >= 0].tolist()
    kind = {"jnt": "joint", "eq": "equality", "xfrc": "body"}.get(prefix, prefix)
    return kind, names_of(model, kind)


def payload(state: State, key: jax.Array, share: Range) -> State:
    """Add a random share of the robot's mass to its base, which keeps at least half of its own."""
    model = state.scene.model
    base = max(welded_to(model, state.robot.base), key=model.body_mass.item)
    masses = state.field("body_mass")
    added = uniform(key, share) * model.body_subtreemass[state.robot.base]
    return state.with_field("body_mass", masses.at[base].add(jnp.maximum(added, -masses[base] / 2)))


def randomize_gains(state: State, key: jax.Array, kp: Range, kd: Range) -> State:
    """Multiply each servo's kp and kd by random factors from these ranges.

    A velocity servo, such as a wheel's, has only kd. A torque motor's gain takes the factor of kp.
    """
    model, ids = state.scene.model, state.robot.actuator_ids
    kp_key, kd_key = jax.random.split(key)
    stiffness, damping = uniform(kp_key, kp, ids.shape), uniform(kd_key, kd, ids.shape)
    own_kp, own_kd = servo_gains(model, ids)
    tracks_velocity = (own_kp == 0) & np.isclose(own_kd, model.actuator_gainprm[ids, 0])
    factors = jnp.where(tracks_velocity, damping, stiffness)
    gain = state.field("actuator_gainprm").at[ids, 0].multiply(factors)
    bias = state.field("actuator_biasprm").at[ids, 1].multiply(stiffness)
    state = state.with_field("actuator_gainprm", gain)
    return state.with_field("actuator_biasprm", bias.at[ids, 2].multiply(damping))


def randomize_motors(
    state: State, key: jax.Array, ranges: Mapping[str, Mapping[str, Range]]
) -> State:
    """Draw joints' `armature`, `damping` and `frictionloss`, and add to their encoders' `bias`.

    `ranges[quantity][joint]` is [low, high], where `joint` may be a pattern.
    """
    model = state.scene.model
    for number, (kind, by_joint) in enumerate(ranges.items()):
        known = state.robot.joints if kind == "bias" else names_of(model, "joint")
        spans = by_name(by_joint, names_of(model, "joint"), f"ranges.{kind}")
        if not (joints := [joint for joint in spans if joint in known]):
            continue
        bounds = jnp.array([spans[joint] for joint in joints]).T
        draws = uniform(jax.random.fold_in(key, number), bounds, (len(joints),))  # type: ignore[arg-type]
        if kind == "bias":
            rows = np.array([known.index(joint) for joint in joints])
            state = state.with_agent(encoder_bias=state.agent.encoder_bias.at[rows].add(draws))
        else:
            rows = np.concatenate([model.joint(joint).dofadr for joint in joints])
            state = state.with_field(f"dof_{kind}", state.field(f"dof_{kind}").at[rows].set(draws))
    return state


def motor_strength(state: State, key: jax.Array, range: Range) -> State:
    """Multiply each motor's torque limit by a random factor from `range`."""
    ids = _limited_actuators(state)
    limits = state.field("actuator_forcerange").at[ids].multiply(uniform(key, range, (len(ids), 1)))
    return state.with_field("actuator_forcerange", limits)


def available_torque(robot: Robot, joint_vel: jax.Array, no_load_speed: float) -> jax.Array:
    """(joints, 2): the share of each DC motor's lower and upper force limit left at its speed."""
    # Behind a tendon or a negative gear, a positive force may turn the joint backwards.
    direction = np.sign(robot.moments[np.arange(len(robot.joints)), robot.dof_ids])
    speed = joint_vel[:, None] / no_load_speed
    return (1 + speed * np.outer(direction, [1, -1])).clip(1e-3, 1)


def torque_speed_limit(state: State, key: jax.Array, no_load_speed: float) -> State:
    """A DC motor's envelope: driving torque falls linearly to zero at `no_load_speed` rad/s."""
    ids = _limited_actuators(state)
    left = available_torque(state.robot, state.joint_vel, no_load_speed)
    limits = state.field("actuator_forcerange").at[ids].multiply(left)
    return state.with_field("actuator_forcerange", limits)


def _limited_actuators(state: State) -> np.ndarray:
    ids = state.robot.actuator_ids
    if not state.scene.model.actuator_forcelimited[ids].all():
        raise UserError("every actuator needs a forcerange. Add them, or set this event to null.")
    return ids
