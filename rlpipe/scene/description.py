"""What rlpipe knows about a robot beyond its MuJoCo model. It is stored as model/robot.json."""

from pydantic import BaseModel


class Foot(BaseModel):
    body: str
    geoms: list[str]
    spheres: list[list[float]]  # (x, y, z, radius), in the body's frame
    offset: float  # share of the gait period
    mirror: int


class Agent(BaseModel):
    base: str
    joints: list[str]  # moved by the policy, in the order of its action
    actuators: list[str]  # one per joint
    action_scale: list[float]
    mirror: list[tuple[int, int]] | None = None
    feet: list[Foot] = []
    height: float = 0
    gait_period: float = 0
    swing_height: float = 0
    hand: str | None = None
    tip: list[float] = []  # in the hand's frame


class Description(BaseModel):
    format: int = 1
    agents: list[Agent]
    steps_factor: float
    changes: list[str]  # all that was done to the source file's physics
