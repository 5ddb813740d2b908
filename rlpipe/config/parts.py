"""The parts of a resolved config that the layers below `rlpipe.assemble` are given.

Each is a property of `Config`, and holds only what its readers need.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rlpipe.config.sections.algorithms import AlgorithmConfig, Ppo
from rlpipe.config.sections.robot import RobotConfig
from rlpipe.config.sections.schedules import Schedule
from rlpipe.config.sections.task import MarkerTerm, Task
from rlpipe.config.sections.terrain import Terrain

if TYPE_CHECKING:
    from rlpipe.config.schema import Guards, Network, PhysicsConfig, Render


@dataclass(frozen=True)
class Budget:
    """The size of an iteration, and the length of the run."""

    worlds: int
    rollout_steps: int  # of each world, per iteration
    total_steps: int  # of all worlds together

    @property
    def batch_steps(self) -> int:
        """Environment steps per iteration."""
        return self.worlds * self.rollout_steps


@dataclass(frozen=True)
class EnvSettings:
    """The sections that a scene and an environment are built from."""

    task: Task
    robot: RobotConfig
    terrain: Terrain
    physics: "PhysicsConfig"
    guards: "Guards"
    schedules: dict[str, Schedule]  # of the task's numbers
    last_step: int  # an evaluation takes the scheduled values of this step


@dataclass(frozen=True)
class LearnerSettings:
    """The settings that the built-in algorithms are built from."""

    algorithm: AlgorithmConfig
    ppo: Ppo
    network: "Network"
    budget: Budget
    precision: str  # of matrix products
    action_clip: float
    checks_every_carry: bool


@dataclass(frozen=True)
class VideoSettings:
    """The settings for saving and rendering a video."""

    render: "Render"
    control_dt: float  # s between two poses
    steps: int  # control steps in `render.seconds`
    markers: Mapping[str, MarkerTerm]
    stall_s: float  # how long a renderer may take to start


@dataclass(frozen=True)
class Workload:
    """The sizes that decide how much memory a run needs."""

    physics: "PhysicsConfig"
    device: str
    nodes: int
    worlds: int
    rollout_steps: int
    learning: AlgorithmConfig | Ppo
    hidden_units: int  # of the actor and the critic together
    has_terrain: bool
    pixels: float  # of all cameras, per control step
    must_fit: bool  # whether a run that would not fit is refused
