"""Terms for following a commanded velocity (vx, vy, yaw rate) with any number of legs."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import kinematics
from rlpipe.env.events import Range, push, uniform
from rlpipe.env.observations import without_arm, without_wheels
from rlpipe.env.state import PIT_HEIGHTS, State
from rlpipe.env.task.commands import with_memory
from rlpipe.env.task.sensing import at_rest
from rlpipe.errors import UserError
from rlpipe.robots.robot import Robot
from rlpipe.tasks.walking.corners import NO_COMMAND, NO_CORNER, next_corner, odds, velocity_at
from rlpipe.tasks.walking.gait import gait_cycles, gait_period

BRAKING_SPEED = 0.2  # m/s
TOE_ROOM = 0.15  # of a stride: a foot that would land closer to a riser is to step onto it
UNEVEN_HEIGHTS, LOOKOUT_HEIGHTS = 0.1, 3.0  # ground is uneven with such a step within such a range


@with_memory
def velocity_command(
    state: State,
    key: jax.Array,
    vx: Range,
    vy: Range,
    yaw: Range,
    standing: float = 0,
    corners: float = 0,
    swerves: float | None = None,
    stops: float | None = None,
    reversals: float | None = None,
    uneven_scale: float | None = None,
    uneven_ahead: float = 0,
    *,
    memory: dict[str, jax.Array] | None = None,
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """A command (vx, vy, yaw rate) in m/s and rad/s, drawn from the ranges.

    Of all commands, a share `standing` is zero, a share `corners` lies at a corner of the ranges,
    and the rest are uniform. Of the corners, a share `swerves` is followed by another corner, and a
    share `stops` by zero. A share `reversals` of the swerves goes to the opposite corner. None
    leaves a share to chance. Of shares that cannot all hold, the later in this list give way.

    Near uneven ground, a command is multiplied by `uneven_scale`, and with a probability of
    `uneven_ahead` it leads ahead, at half to one and a half times that share of the top speed.
    """
    low, high = jnp.array([vx, vy, yaw], jnp.float32).T
    command = uniform(key, (low, high), (3,))
    kind = jax.random.uniform(jax.random.fold_in(key, 1))
    draws = jax.random.uniform(jax.random.fold_in(key, 2), (9,))
    before = jnp.int32(NO_COMMAND) if memory is None else memory["corner"]
    to_corner, to_zero = odds(before, standing, corners, swerves, stops)
    luck, reverses = jnp.where(before > 0, draws[0], kind), None
    if reversals is not None:
        reverses = luck < to_corner * reversals
    corner = next_corner(before, command, low, high, reverses, draws[1:])
    command = jnp.where(1 - luck <= to_zero, 0, command)
    command = jnp.where(luck < to_corner, velocity_at(corner, low, high), command)
    if uneven_scale is not None:
        chance, speed = jax.random.uniform(jax.random.fold_in(key, 3), (2,))
        ahead = (command / 2).at[0].set((0.5 + speed) * high[0])
        careful = uneven_scale * jnp.where(chance < uneven_ahead, ahead, command)
        command = jnp.where(_near_uneven_ground(state), careful, command)
    return command, {"corner": jnp.where(luck < to_corner, 1 + corner, NO_CORNER)}


def _near_uneven_ground(state: State) -> jax.Array:
    angles, height = np.arange(8) * np.pi / 4, state.robot.info.height
    ring = LOOKOUT_HEIGHTS * height * np.column_stack([np.cos(angles), np.sin(angles)])
    heights = state.ground_height(state.base_pos[:2] + np.vstack([ring, ring / 2]))
    return jnp.ptp(heights) > UNEVEN_HEIGHTS * height


@dataclass
class HeadingCommand:
    """Like `velocity_command`, but the yaw rate steers to a random heading, with `gain` in 1/s."""

    vx: Range
    vy: Range
    yaw: Range
    standing: float = 0
    corners: float = 0
    swerves: float | None = None
    stops: float | None = None
    reversals: float | None = None
    gain: float = 1.0
    uneven_scale: float | None = None
    uneven_ahead: float = 0

    def reset(self, state: State, key: jax.Array) -> dict[str, jax.Array]:
        """Draw a velocity and a target heading."""
        velocity_key, heading_key = jax.random.split(key)
        memories = [m for m in state.command_memory.values() if isinstance(m, dict)]
        before = next((m for m in memories if {"heading", "corner"} <= m.keys()), None)
        params = {name: value for name, value in vars(self).items() if name != "gain"}
        drawn, memory = velocity_command.draw(state, velocity_key, **params, memory=before)
        return {"velocity": drawn, "heading": uniform(heading_key, (-np.pi, np.pi)), **memory}

    def value(self, state: State, memory: dict[str, jax.Array]) -> jax.Array:
        """The command, with a yaw rate in proportion to the heading error."""
        ahead, _ = kinematics.heading(state.base_quat)
        turn = memory["heading"] - jnp.arctan2(ahead[1], ahead[0])
        rate = jnp.clip(self.gain * ((turn + np.pi) % (2 * np.pi) - np.pi), *self.yaw)
        return memory["velocity"].at[2].set(rate * memory["velocity"].any())


def standing(state: State) -> jax.Array:
    """Whether the command is to stand still."""
    return at_rest(state.commands.get("velocity", jnp.ones(1)))[0]


def resting(state: State) -> jax.Array:
    """Whether the robot is told to stand, and has slowed. Until then, it brakes by stepping."""
    return standing(state) & (jnp.linalg.norm(state.base_lin_vel[:2]) < BRAKING_SPEED)


def gait_phase(state: State) -> jax.Array:
    """The sine and cosine of the gait's phase."""
    angle = 2 * jnp.pi * state.time / state.robot.info.gait_period
    return jnp.stack([jnp.sin(angle), jnp.cos(angle)])


def foot_height(state: State) -> jax.Array:
    """(feet,): each sole's height above the ground, in m."""
    return state.feet.height


def velocity_error(state: State) -> jax.Array:
    """The error of the base's velocity in x and y from the command; m/s, base frame."""
    return jnp.linalg.norm(state.base_lin_vel[:2] - state.commands["velocity"][:2])


def yaw_error(state: State) -> jax.Array:
    """The absolute error of the base's yaw rate from the command, in rad/s."""
    return jnp.abs(state.base_ang_vel[2] - state.commands["velocity"][2])


def track_velocity(state: State, width: float) -> jax.Array:
    """The reward exp(-`velocity_error` / `width`)."""
    return _closeness(velocity_error(state) / width)


def track_yaw_rate(state: State, width: float) -> jax.Array:
    """The reward exp(-`yaw_error` / `width`)."""
    return _closeness(yaw_error(state) / width)


def _closeness(error: jax.Array) -> jax.Array:
    """An exponential kernel. Unlike a Gaussian, it has a slope both near zero and far from it."""
    return jnp.exp(-error)


def _lift(state: State, rests: bool, stepping: bool) -> jax.Array:
    """(feet,): a sine of each foot's phase, which is positive during its swing.

    It is zero without `stepping`; and with `rests`, once the robot has stopped on command.
    """
    lift = jnp.sin(2 * jnp.pi * gait_cycles(state))
    if not stepping:
        return jnp.zeros_like(lift)
    return jnp.where(resting(state), 0, lift) if rests else lift


def contact_timing(state: State, rests: bool = False, stepping: bool = True) -> jax.Array:
    """The share of feet whose contact with the ground matches the gait's phase."""
    return jnp.mean(state.feet.contact == (_lift(state, rests, stepping) <= 0))


def foot_height_error(state: State, rests: bool = False, stepping: bool = True) -> jax.Array:
    """The feet's mean distance from the arc of their swing, in swing heights.

    On uneven ground the arc runs from where the foot left to where it will land, and clears both.
    """
    swing, lift = state.robot.info.swing_height, jnp.maximum(_lift(state, rests, stepping), 0)
    height = jnp.maximum(state.feet.height, 0)
    if not state.scene.is_level and "velocity" in state.commands:
        left, lands = _swing_ends(state)
        end = jnp.where(gait_cycles(state) % 1 < 0.25, left, lands)
        highest = jnp.maximum(jnp.maximum(left, lands), 0)
        height -= (lift > 0) * jnp.maximum(end + lift * (highest - end), -lift * swing)
    return jnp.mean(jnp.abs(height / swing - lift))


def turning(robot: Robot) -> np.ndarray:
    """(feet, 2): the velocity of the footprint in m/s, per rad/s of yaw rate."""
    return np.stack([-robot.footprint[:, 1], robot.footprint[:, 0]], axis=1)


def _swing_ends(state: State) -> jax.Array:
    """(2, feet): the ground where each swing began and will end, in m above that under the foot."""
    info, feet, command = state.robot.info, state.feet, state.commands["velocity"]
    velocity = command[:2] + command[2] * turning(state.robot)
    strides = gait_period(state) * jnp.sum(
        velocity[..., None] * kinematics.heading(state.base_quat), 1
    )
    done = (1 - jnp.cos(2 * jnp.pi * gait_cycles(state))) / 2
    ends = feet.pos[:, :2] + jnp.stack([-done, 1 + TOE_ROOM - done])[..., None] * strides
    heights = state.ground_height(ends)
    in_reach = jnp.abs(heights - state.base_pos[2]) < PIT_HEIGHTS * info.height
    floor = state.base_pos[2] - state.support.height
    return jnp.where(in_reach, heights, floor) - (feet.pos[:, 2] - feet.height)


def _settled(state: State) -> jax.Array:
    """A gate that is 1 once a robot has stopped on command. It is 0 while the robot brakes."""
    speed = jnp.linalg.norm(state.base_lin_vel[:2])
    return standing(state) * jnp.clip(1.5 - speed / BRAKING_SPEED, 0, 1)


def stand_still(state: State, ahead_s: float = 0.1) -> jax.Array:
    """The joints' mean rad from the default pose plus rad moved in `ahead_s`, once stopped.

    It applies only under a command to stand. With a penalty on speed alone, a robot would freeze in
    mid-stride.
    """
    away = without_wheels(state.robot, state.joint_pos - state.robot.default_pose)
    restless = without_arm(state.robot, jnp.abs(away) + ahead_s * jnp.abs(state.joint_vel))
    return _settled(state) * jnp.mean(restless)


def idle_action(state: State) -> jax.Array:
    """The mean absolute action, once stopped on command. Legs that push make the feet creep."""
    per_joint = len(state.action) == len(state.robot.joints)
    action = without_arm(state.robot, state.action) if per_joint else state.action
    return _settled(state) * jnp.mean(jnp.abs(action))


def braking(state: State) -> jax.Array:
    """A penalty of up to 1 while a robot that is told to stand is moving.

    A moving robot is spared `stand_still` and `idle_action`. Unless this term costs more, it learns
    to drift.
    """
    return standing(state) - _settled(state)


def time_swings(state: State, key: jax.Array) -> State:
    """A step event that remembers how long each foot has been in the air, for `air_time`."""
    name, down = f"air_time_{state.index}", state.feet.contact
    before = state.recall(name, down.shape)
    return state.remember(name, jnp.where(down, 0, before + state.scene.control_dt))


def air_time(state: State, shortest: float = 0.1, longest: float = 0.5) -> jax.Array:
    """The sum of swing time minus `shortest`, in s, over the feet that land in this step.

    Swings count up to `longest`. As in legged_gym and Isaac Lab, the term is multiplied by the
    control step like every other reward.
    """
    if (name := f"air_time_{state.index}") not in state.memory:
        raise UserError(
            "it needs an event that times the swings. Add "
            "'+task.events.swings={_target_:rlpipe.tasks.walking.time_swings,mode:step}'."
        )
    swing = state.recall(name)
    landed = state.feet.contact & (swing > 0) & ~standing(state)
    return jnp.sum(landed * (jnp.minimum(swing, longest) - shortest))


def foot_slip(state: State) -> jax.Array:
    """The horizontal speed of the feet in contact: the mean m/s of all feet, times slip_scale."""
    return state.robot.info.slip_scale * jnp.mean(state.feet.contact * _ground_speeds(state))


def scuffing(state: State, below: float, width: float) -> jax.Array:
    """Half the sum of the horizontal speeds in m/s of the feet that are on or near the ground.

    A foot counts in part up to `below` swing heights, since most slip is that of a foot which lands
    before it has stopped. Standing still is the easy way to avoid that, so the term is multiplied
    by `track_velocity` with this `width`.
    """
    low = 1 - state.feet.height / (below * state.robot.info.swing_height)
    speeds = jnp.clip(low, state.feet.contact, 1) * _ground_speeds(state)
    return len(speeds) / 2 * jnp.mean(speeds) * track_velocity(state, width)


def _ground_speeds(state: State) -> jax.Array:
    return jnp.linalg.norm(state.feet.vel[:, :2], axis=1)


def tilt(state: State) -> jax.Array:
    """The squared sine of the base's tilt from upright, or from the pitch of sloping ground."""
    if state.scene.is_level:
        return jnp.sum(jnp.square(state.projected_gravity[:2]))
    normal = jnp.append(-state.support.slope * kinematics.heading(state.base_quat)[0], 1)
    return jnp.sum(jnp.square(kinematics.unrotate(state.base_quat, normal)[:2])) / (normal @ normal)


def height_error(state: State) -> jax.Array:
    """The squared error of the base's height over its support, in standing heights."""
    return jnp.square(state.support.height / state.robot.info.height - 1)


def bounce(state: State) -> jax.Array:
    """The base's squared vertical velocity, in (m/s)^2."""
    return jnp.square(state.base_lin_vel[2])


def leap(state: State) -> jax.Array:
    """The base's squared upward velocity, in (m/s)^2.

    A robot that brakes on stiff legs vaults over them, and rolls in the air.
    """
    return jnp.square(jnp.maximum(state.base_lin_vel[2], 0))


def wobble(state: State) -> jax.Array:
    """The base's squared roll and pitch rates, in (rad/s)^2."""
    return jnp.sum(jnp.square(state.base_ang_vel[:2]))


def stumble(state: State, key: jax.Array, speed: float, spin: float) -> State:
    """An event for training only: a push of up to `speed` m/s, and `spin` rad/s of roll and pitch.

    Without it, a robot with more than two legs nears a fall too seldom to learn how to recover.
    """
    if not state.scene.training:
        return state
    start = state.robot.root[1] + 3
    kick = spin * uniform(jax.random.fold_in(key, 1), (-1, 1), (2,))
    state = push(state, key, speed)
    return state.with_physics(qvel=state.qvel.at[start : start + 2].add(kick))


def tipped(state: State, angle: float) -> jax.Array:
    """Whether the base is tilted by more than `angle` rad."""
    return -state.projected_gravity[2] < jnp.cos(angle)


def collapsed(state: State, share: float) -> jax.Array:
    """Whether the base is below a `share` of its standing height."""
    return state.support.height < share * state.robot.info.height


def commanded_arrow(state: State) -> jax.Array:
    """A marker arrow for the commanded velocity."""
    return _arrow(state, state.commands["velocity"][:2], lift=0.03)


def actual_arrow(state: State) -> jax.Array:
    """A marker arrow for the base's actual velocity."""
    return _arrow(state, state.base_lin_vel[:2], lift=0)


def _arrow(state: State, velocity: jax.Array, lift: float) -> jax.Array:
    """(2, 3): the ends of an arrow above the robot, as long as the distance covered in 0.7 s."""
    start = state.base_pos + jnp.array([0, 0, 0.85 * state.robot.info.height + lift])
    direction = kinematics.rotate(state.base_quat, jnp.append(velocity, 0)).at[2].set(0)
    return jnp.stack([start, start + 0.7 * direction])
