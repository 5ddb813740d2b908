"""Action terms. Each maps its slice of the action to the controls of some actuators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.state import State
from rlpipe.env.task.tool_control import ToolChain
from rlpipe.env.terms import Function
from rlpipe.errors import UserError
from rlpipe.robots.infer.motors import servo_gains
from rlpipe.robots.names import matching, names_of
from rlpipe.robots.robot import Robot

Patterns = str | Sequence[str] | None
OWN_TO_INNER = ("command", "last_action")  # an inner policy does not share these observations


class InnerPolicy(Protocol):
    """A policy between the action and the motors, which acts `steps` times in each control step."""

    steps: int
    task: Any  # the `BoundTask` of its observations and actions
    policy: Any

    def command(self, action: jax.Array) -> jax.Array:
        """The inner policy's observation `command` for an outer action (..., n)."""

    def blank(self) -> Any:
        """The zeros that `State.inner` holds at an episode's start."""

    def view(self, state: State, tick: jax.Array) -> State:
        """The state as the inner policy's terms see it, `tick` inner steps into the step."""

    def act(self, state: State, tick: jax.Array) -> tuple[State, jax.Array]:
        """Observe and act once. Returns the state and the whole model's ctrl."""


def takes_scene(term: Function) -> Function:
    """Decorate an action term whose first argument is the scene, and not the robot."""
    term.takes_scene = True  # type: ignore[attr-defined]
    return term


@dataclass(frozen=True)
class Action:
    """What an action term returns. Its `control` is exported with the policy.

    `control(action, joint_pos)` gives one number per actuator, which is added to the ctrl of the
    keyframe `home`. `joint_pos` is the observation of that name: all of `robot.joints`, minus the
    default pose. With `reads_command`, it gets the observation `command` as a third argument. With
    a `drive`, the actuators' servos become velocity servos or motors.
    """

    names: Sequence[str]  # one per element of its slice
    actuators: Sequence[str]
    control: Callable[..., jax.Array]
    drive: Literal["velocity", "torque"] | None = None
    reads_command: bool = False
    inner: InnerPolicy | None = None  # if set, this computes the ctrl in place of `control`

    def __call__(self, action: jax.Array, joint_pos: jax.Array, command: jax.Array) -> jax.Array:
        """Call `control`, with the command only if it reads one."""
        if self.reads_command:
            return self.control(action, joint_pos, command)
        return self.control(action, joint_pos)


def joint_position(robot: Robot, joints: Patterns = None, scale: float | None = None) -> Action:
    """Servo targets around the default pose. `scale`, in rad or m, defaults to the robot's."""
    names, actuators, indices = _select(robot, joints)
    scales = np.array(robot.info.action_scale, np.float32)[indices] if scale is None else scale
    return Action(names, actuators, lambda action, _: action * scales)


def joint_position_delta(robot: Robot, scale: float, joints: Patterns = None) -> Action:
    """Servo targets relative to the joints' positions, `scale` rad or m per unit of action."""
    names, actuators, indices = _select(robot, joints)
    selection = np.eye(len(robot.joints), dtype=np.float32)[:, indices]

    def control(action: jax.Array, joint_pos: jax.Array) -> jax.Array:
        return jnp.matmul(joint_pos, selection, precision="highest") + scale * action

    return Action(names, actuators, control)


def joint_velocity(robot: Robot, scale: float, joints: Patterns = None) -> Action:
    """Target speeds of `scale` rad/s or m/s per unit of action, held with the gain `robot.kd`."""
    return Action(*_select(robot, joints)[:2], lambda action, _: scale * action, "velocity")


def joint_torque(robot: Robot, scale: float, joints: Patterns = None) -> Action:
    """Torques of `scale` N m or N per unit of action, within the motors' limits."""
    return Action(*_select(robot, joints)[:2], lambda action, _: scale * action, "torque")


def actuator_control(robot: Robot, actuators: str | Sequence[str], scale: float = 1) -> Action:
    """The model's own ctrl of any actuators, such as those on tendons, times `scale`."""
    names = _actuators(robot, actuators)
    return Action(names, names, lambda action, _: scale * action)


def gripper(robot: Robot, actuators: Patterns = None) -> Action:
    """One number for the robot's gripper: -1 is closed, and 1 is open.

    With `actuators`, it drives those instead: -1 is the low end of their ctrlrange, and 1 the high.
    """
    model, found = robot.model, robot.info.gripper
    if actuators:
        names = _actuators(robot, actuators)
        if not all(model.actuator(name).ctrllimited for name in names):
            raise ValueError("a gripper's actuators need a ctrlrange")
        ends = np.transpose([model.actuator(name).ctrlrange for name in names])
    elif found:
        names, ends = found.actuators, np.array([found.closed, found.opened])
    else:
        raise UserError("name its actuators. A gripper is inferred only with task.table=true.")
    home = model.key("home").ctrl[[model.actuator(name).id for name in names]]
    low, high = (ends - home).astype(np.float32)

    def control(action: jax.Array, _: jax.Array) -> jax.Array:
        return low + (high - low) * (jnp.clip(action, -1, 1) + 1) / 2

    return Action(names[:1], names, control)


def tool_velocity(robot: Robot, speed: float, turn: float, control_dt: float) -> Action:
    """The tool's velocity: x, y and z up to `speed` m/s, and yaw up to `turn` rad/s.

    Velocities are in the world frame. The tool keeps pointing down as far as the joints allow. With
    `turn` at zero, the action has three numbers.
    """
    chain, names = ToolChain(robot), ["tool_x", "tool_y", "tool_z"]
    if turn:
        names.append("tool_yaw")
    units = np.diag(np.array([speed, speed, speed, turn], np.float32))[:, : len(names)]
    kp, kd = servo_gains(robot.model, robot.actuator_ids)
    gears = robot.model.actuator_gear[robot.actuator_ids, 0]
    kd = kd + robot.model.dof_damping[robot.dof_ids] / gears**2
    # A servo moves at a steady speed when its target leads by this time.
    lead = (kd / kp + control_dt / 2).astype(np.float32)

    def control(action: jax.Array, joint_pos: jax.Array) -> jax.Array:
        wanted = jnp.sum(units * jnp.clip(action, -1, 1), axis=1)
        return joint_pos + lead * chain.joint_speeds(joint_pos, wanted)

    return Action(names, robot.info.actuators, control)


def _select(robot: Robot, joints: Patterns) -> tuple[list[str], list[str], list[int]]:
    """The joints that match the patterns, their actuators, and their indices in `robot.joints`."""
    patterns = [joints] if isinstance(joints, str) else joints
    names = matching(patterns, robot.joints, "joints") if patterns else robot.joints
    indices = [
        i for name in dict.fromkeys(names) for i, own in enumerate(robot.joints) if own == name
    ]
    indices = indices if patterns else list(range(len(names)))  # a joint may have two tendons
    return [robot.joints[i] for i in indices], [robot.info.actuators[i] for i in indices], indices


def _actuators(robot: Robot, patterns: str | Sequence[str]) -> list[str]:
    patterns = [patterns] if isinstance(patterns, str) else patterns
    return matching(patterns, names_of(robot.model, "actuator"), "actuators")
