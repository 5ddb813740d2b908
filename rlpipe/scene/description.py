"""What rlpipe knows about a robot beyond its MuJoCo model. It is stored as model/robot.json."""

from pydantic import BaseModel


class Foot(BaseModel):
    """The end of a leg."""

    body: str
    geoms: list[str]
    spheres: list[list[float]]  # (x, y, z, radius), in the body's frame
    offset: float  # share of the gait period
    mirror: int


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
    slip_scale: float = 1  # so that one foot's slip costs as much with many legs as with two
    hand: str | None = None
    tip: list[float] = []  # in the hand's frame


class Description(BaseModel):
    """The whole file."""

    format: int = 1
    agents: list[Agent]
    steps_factor: float
    changes: list[str]  # all that was done to the source file's physics
    trial: dict[str, str | None] = {}  # each question of the quick test, and its fault if any
