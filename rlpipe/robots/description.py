"""What rlpipe knows about a robot beyond its MuJoCo model. It is stored as model/robot.json."""

from collections.abc import Sized
from typing import Any

from pydantic import BaseModel


def is_biped(legs: Sized) -> bool:
    """Whether a robot with these legs, or feet, is a biped."""
    return len(legs) == 2


class Foot(BaseModel):
    """The end of a leg."""

    body: str
    geoms: list[str]
    spheres: list[list[float]]  # (x, y, z, radius), in the body's frame
    offset: float  # its phase, as a share of the gait period
    mirror: int  # the index of the foot on the other side


class Gripper(BaseModel):
    """Two fingers that close on each other, of which one may be fixed to the hand."""

    actuators: list[str]
    opened: list[float]  # the actuators' ctrl when open
    closed: list[float]
    fingers: list[list[str]]  # each finger's geoms
    pads: list[tuple[str, list[float]]]  # each finger's body, and its contact point in that
    width: float  # between the pads, when open
    fixed: int | None = None  # the index of the finger that does not move


class Workspace(BaseModel):
    """A box above the table, in the world frame, which the tool reaches pointing down."""

    low: list[float]  # its z is the table's top
    high: list[float]


class Agent(BaseModel):
    """One robot of the model. Lengths are in m, and times in s."""

    base: str
    joints: list[str]  # moved by the policy, in the order of its action
    actuators: list[str]  # one per joint; it may pull a tendon
    action_scale: list[float]
    damped: list[str] = []  # joints whose damping is the real robot's, and so no part of kd
    wheels: list[str] = []  # those of the joints that are driven by speed
    axes: dict[str, str] = {}  # up and forward, in the source file's base frame
    mirror: list[tuple[int, int]] | None = None  # each joint's mirror partner, and their sign
    feet: list[Foot] = []
    height: float = 0
    gait_period: float = 0
    swing_height: float = 0
    slip_scale: float = 1  # on the mean slip of the feet; larger for many or skidding legs
    hand: str | None = None
    tip: list[float] = []  # in the hand's frame
    # The rest is for an arm at a table.
    tool_axes: list[list[float]] = []  # the approach and closing directions, in the hand's frame
    gripper: Gripper | None = None
    workspace: Workspace | None = None

    @property
    def mirror_shift(self) -> float | None:
        """The share of a period by which a mirror shifts the gait: 0, 0.5, or None if neither."""
        shifts = {round(f.offset - self.feet[f.mirror].offset, 6) % 1 for f in self.feet}
        return shifts.pop() if len(shifts) == 1 else None

    @property
    def must_balance(self) -> bool:
        """Whether the robot has one or two feet, and so stays upright only by feedback."""
        return 0 < len(self.feet) < 3


class Description(BaseModel):
    """The contents of robot.json: the robots, the changes to their file, and the quick test."""

    format: int = 1
    agents: list[Agent]
    steps_factor: float
    changes: list[str]  # a line on each change to the source file's physics
    trial: dict[str, str | None] = {}  # each check of the quick test, and its failure if any
    clips: list[str] = []  # a line on each motion file
    inferred: dict[str, Any] = {}  # values for the keys of `robot`

    @property
    def body(self) -> str:
        """The kind of robot that a recipe's cases test: biped, multiped, wheels or no_legs."""
        if not (self.agents and (agent := self.agents[0]).feet):
            return "no_legs"
        if agent.wheels:
            return "wheels"
        return "biped" if agent.must_balance else "multiped"
