"""What rlpipe knows about a robot beyond its MuJoCo model. It is stored as model/robot.json."""

from typing import Any

from pydantic import BaseModel


class Foot(BaseModel):
    """The end of a leg."""

    body: str
    geoms: list[str]
    spheres: list[list[float]]  # (x, y, z, radius), in the body's frame
    offset: float  # share of the gait period
    mirror: int


class Gripper(BaseModel):
    """Two fingers that close on each other."""

    actuators: list[str]
    opened: list[float]  # their ctrl
    closed: list[float]
    fingers: list[list[str]]  # the geoms of each
    pads: list[tuple[str, list[float]]]  # a body of each, and the point in it that touches
    width: float  # between the pads, when open


class Workspace(BaseModel):
    """A box above the table, in the world, all of which the tool can reach."""

    low: list[float]  # its z is the table's top
    high: list[float]


class Agent(BaseModel):
    """One robot of the model. Lengths are in m, and times in s."""

    base: str
    joints: list[str]  # moved by the policy, in the order of its action
    actuators: list[str]  # one per joint; it may pull a tendon
    action_scale: list[float]
    wheels: list[str] = []  # those of the joints that are driven by speed
    axes: dict[str, str] = {}  # up and forward, in the source file's base frame
    mirror: list[tuple[int, int]] | None = None
    feet: list[Foot] = []
    height: float = 0
    gait_period: float = 0
    swing_height: float = 0
    slip_scale: float = 1  # on the mean slip of the feet; larger for many legs, and for askew ones
    hand: str | None = None
    tip: list[float] = []  # in the hand's frame
    # The rest is for an arm at a table.
    tool_axes: list[list[float]] = []  # in the hand's frame: where it points, where fingers close
    gripper: Gripper | None = None
    workspace: Workspace | None = None


class Description(BaseModel):
    """The whole file."""

    format: int = 1
    agents: list[Agent]
    steps_factor: float
    changes: list[str]  # all that was done to the source file's physics
    trial: dict[str, str | None] = {}  # each question of the quick test, and its fault if any
    clips: list[str] = []  # a line on each motion file
    inferred: dict[str, Any] = {}  # values for the keys of `robot`

    @property
    def body(self) -> str:
        """The kind of robot, as a recipe's cases know it: biped, multiped, wheels or no_legs."""
        if not (self.agents and (agent := self.agents[0]).feet):
            return "no_legs"
        return "wheels" if agent.wheels else "multiped" if len(agent.feet) > 2 else "biped"
