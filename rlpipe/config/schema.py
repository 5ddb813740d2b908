"""The typed config. The defaults, and what each key means, are in conf/."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from rlpipe.config.migrate import FORMAT
from rlpipe.config.parts import Budget, EnvSettings, LearnerSettings, VideoSettings, Workload
from rlpipe.config.sections.algorithms import DISTILL, AlgorithmConfig, Ppo
from rlpipe.config.sections.base import Layers, Link, Listed, NoNulls, Section, Share, Size, Term
from rlpipe.config.sections.identify import Identify
from rlpipe.config.sections.launcher import Launcher
from rlpipe.config.sections.robot import RobotConfig
from rlpipe.config.sections.sac import with_own_schema
from rlpipe.config.sections.schedules import Schedule, Schedules
from rlpipe.config.sections.search import Search
from rlpipe.config.sections.task import Task
from rlpipe.config.sections.terrain import Terrain
from rlpipe.config.sections.tracking import Name, Notes, Tags, Tracking

Port = Annotated[int, Field(ge=1, le=65535)]
OWN_NETWORKS = "rlpipe.learn.networks."


class Network(Section):
    """The actor and the critic, and the observation group that each reads."""

    actor: Term
    actor_layers: Layers | None
    critic_layers: Layers | None
    critic: Term
    encoder: Term
    actor_group: str
    critic_group: str
    activation: Literal["elu", "relu", "tanh", "silu"]
    init: Literal["lecun", "orthogonal", "torch"]
    emphasis: Annotated[dict[str, PositiveFloat], NoNulls]

    @property
    def is_plain(self) -> bool:
        """Whether the actor and the critic are both those of network=mlp."""
        own = ("rlpipe.learn.networks.Mlp", "rlpipe.learn.networks.mlp_critic")
        return (self.actor.target, self.critic.target) == own


class PhysicsConfig(Section):
    """The engine and its resources."""

    engine: Literal["auto", "native", "mjx", "warp"]
    threads: PositiveInt | None
    contacts_per_world: PositiveInt | None
    constraints_per_world: PositiveInt | None
    deterministic: bool
    provisional: bool


class Recipe(Section):
    """The recipe's name, and the changes that it makes under conditions such as `biped`."""

    name: str | None
    conditions: list[str]
    cases: Annotated[dict[str, dict[str, Any]], NoNulls]


class Checkpointing(Section):
    """When checkpoints are saved, and which one is loaded."""

    every_s: NonNegativeFloat
    keep: PositiveInt
    load: Literal["latest", "best"] | NonNegativeInt


class Evaluation(Section):
    """How a policy is scored."""

    every: NonNegativeInt
    episodes: PositiveInt
    background: bool | None
    record: bool
    sweep: Annotated[list[Literal["friction", "payload", "push", "latency"]], Listed]
    friction: list[PositiveFloat]
    payload: list[NonNegativeFloat]
    push: list[NonNegativeFloat]
    latency: list[Share]


class Play(Section):
    """The viewer of `rlpipe play`."""

    viewer: Literal["auto", "window", "browser", "video"]
    port: Port


class Compare(Section):
    """How runs are ranked, by `rlpipe compare` and in MLflow, and which curves are plotted."""

    metric: str
    direction: Literal["auto", "maximize", "minimize"]
    curves: Annotated[tuple[str, ...], Field(max_length=24), Listed]
    against: Literal["steps", "time"]


class Ui(Section):
    """The MLflow UI."""

    port: Port


class Watchdog(Section):
    """When a worker counts as stalled, and how often it is restarted."""

    stall_s: PositiveFloat
    slowdown: Annotated[float, Field(gt=1)]
    first_time: Annotated[float, Field(ge=1)]
    max_restarts: NonNegativeInt


class Guards(Section):
    """The thresholds of the checks for NaNs, collapse and divergence, and the responses to them."""

    max_state: PositiveFloat
    max_reward: PositiveFloat
    max_observation: PositiveFloat
    max_bad_share: Share
    patience: PositiveInt
    max_incidents: PositiveInt
    check_memory: bool
    check_robot: bool
    collapse_drop: Annotated[float, Field(gt=0)] | None
    value_runaway: Annotated[float, Field(gt=1)] | None
    rollbacks: NonNegativeInt
    rollback_lr: Annotated[float, Field(gt=0, le=1)]


class Xla(Section):
    """JAX's compiler and devices."""

    matmul_precision: Literal["highest", "high", "default"]
    triton_gemm: bool
    preallocate: bool
    cache: bool
    clear_cache: bool
    cpu_devices: PositiveInt | None


class Debug(Section):
    """The switches that the `debug=` profiles set."""

    stop_on_nan: bool
    phase_timings: bool
    memory: bool
    statistics: bool
    carry: bool
    profile: bool
    no_jit: Annotated[list[Literal["loop", "update", "rollout", "terms"]], Listed]
    num_envs: PositiveInt | None
    iterations: PositiveInt | None


class Render(Section):
    """The rendering back end, and the size and length of videos."""

    backend: Literal["auto", "egl", "osmesa", "xvfb", "none"]
    width: Annotated[int, Field(ge=16, le=4096, multiple_of=2)]
    height: Annotated[int, Field(ge=16, le=4096, multiple_of=2)]
    fps: PositiveInt
    seconds: PositiveFloat


class HeldMotor(Section):
    """A motor of the real robot that the model lacks: its gains, and the angle that it holds."""

    kp: NonNegativeFloat
    kd: NonNegativeFloat
    pos: float


class Export(Section):
    """Settings of the export for a real robot's controller."""

    motors: list[str | HeldMotor | None] | None


class Config(Section):
    """All settings of a run."""

    format: Annotated[int, Field(ge=FORMAT, le=FORMAT)] = FORMAT  # see migrate/
    exp_dir: str | None
    name: Name
    notes: Notes
    tags: Tags
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    device: Literal["auto", "cpu", "gpu"]
    sizes_for: Literal["cpu", "gpu"] | None
    num_envs: Annotated[int, Field(gt=0, le=2**20)] | None
    total_steps: Annotated[int, Field(gt=0, le=2**53)] | None
    init_from: str | None
    accept_changes: bool
    agent: Literal["policy", "zero", "random", "clip"]
    incident: str | None
    task: Task
    robot: RobotConfig
    terrain: Terrain
    physics: PhysicsConfig
    network: Network
    algorithm: Annotated[SerializeAsAny[AlgorithmConfig], BeforeValidator(with_own_schema)]
    ppo: Ppo
    schedules: Schedules
    recipe: Recipe
    sizes: dict[Literal["cpu", "gpu"], Size]
    checkpoint: Checkpointing
    eval: Evaluation
    export: Export
    identify: Identify
    play: Play
    compare: Compare
    ui: Ui
    watchdog: Watchdog
    guards: Guards
    xla: Xla
    debug: Debug
    render: Render
    tracking: Tracking
    launcher: Launcher
    search: Search
    inferred: list[str] = Field(default_factory=list)  # keys whose values came from the model

    @property
    def worlds(self) -> int:
        """`num_envs` of a config that has been sized for its device."""
        assert self.num_envs is not None
        return self.num_envs

    @property
    def steps(self) -> int:
        """`total_steps` of a config that has been sized for its device."""
        assert self.total_steps is not None
        return self.total_steps

    @property
    def rollout_steps(self) -> int:
        """Steps of each world per iteration, in a config that has been sized for its device."""
        assert self.learning.rollout_steps is not None
        return self.learning.rollout_steps

    @property
    def learning(self) -> AlgorithmConfig | Ppo:
        """The section with the algorithm's settings: `ppo` for PPO and distillation."""
        return self.ppo if self.algorithm.name in (Ppo.KEY, DISTILL) else self.algorithm

    @property
    def task_schedules(self) -> dict[str, Schedule]:
        """The schedules of the keys under `task`."""
        return {key: plan for key, plan in self.schedules.items() if key.startswith("task.")}

    @property
    def learning_schedules(self) -> dict[str, Schedule]:
        """The schedules of the algorithm's hyperparameters."""
        return {key: plan for key, plan in self.schedules.items() if not key.startswith("task.")}

    @property
    def teacher(self) -> str | None:
        """The teacher's folder with algorithm=distill, else None."""
        named = self.algorithm.params.get("teacher") if self.algorithm.name == DISTILL else None
        return None if named is None else str(named)

    @property
    def batch_steps(self) -> int:
        """Environment steps per iteration."""
        return self.worlds * self.rollout_steps

    @property
    def links(self) -> dict[str, Link]:
        """The other runs that training reads, by the name of the run's copy of each."""
        teacher = {"teacher": Link("algorithm.teacher", self.teacher)} if self.teacher else {}
        return self.task.links | teacher

    @property
    def budget(self) -> Budget:
        """The sizes of a config that has been sized for its device."""
        return Budget(self.worlds, self.rollout_steps, self.steps)

    @property
    def environment(self) -> EnvSettings:
        """The part that a scene and an environment are built from."""
        sections = self.task, self.robot, self.terrain, self.physics, self.guards
        return EnvSettings(*sections, self.task_schedules, self.total_steps or 0)

    @property
    def learner(self) -> LearnerSettings:
        """The part that an algorithm is built from."""
        return LearnerSettings(
            algorithm=self.algorithm,
            ppo=self.ppo,
            network=self.network,
            budget=self.budget,
            precision=self.xla.matmul_precision,
            action_clip=self.task.action_clip,
            checks_every_carry=self.debug.carry,
        )

    @property
    def video(self) -> VideoSettings:
        """The part that videos are made with."""
        task, render = self.task, self.render
        steps = task.steps(render.seconds)
        return VideoSettings(render, task.control_dt, steps, task.markers, self.watchdog.stall_s)

    @property
    def workload(self) -> Workload:
        """The part that the memory estimate reads."""
        assert self.network.actor_layers and self.network.critic_layers
        cameras = self.task.cameras.values()
        return Workload(
            physics=self.physics,
            device=self.device,
            nodes=self.launcher.nodes,
            worlds=self.worlds,
            rollout_steps=self.rollout_steps,
            learning=self.learning,
            hidden_units=sum(self.network.actor_layers) + sum(self.network.critic_layers),
            has_terrain=self.terrain.is_uneven,
            pixels=sum(math.prod(c.resolution) * c.rate_hz for c in cameras) * self.task.control_dt,
            must_fit=self.guards.check_memory,
        )

    def to_dict(self) -> dict[str, Any]:
        """The config as plain values, as config.yaml holds them."""
        return self.model_dump(mode="json", by_alias=True)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        has_model = bool(self.robot.path or self.robot.builtin or self.robot.menagerie)
        if not (has_model or self.task.make):
            raise ValueError("robot: no model is named: add robot.path=FILE (MJCF or URDF)")
        if has_model and self.task.make:
            raise ValueError("robot would be ignored, since task.make builds the whole environment")
        if self.algorithm.name == DISTILL and not self.teacher:
            raise ValueError("algorithm=distill needs a trained run: add algorithm.teacher=RUN")
        if self.terrain.is_uneven and self.task.body != "legged":
            raise ValueError(
                f"terrain={self.terrain.kind} needs a legged task, such as task=walking"
            )
        plays = any(t.target.endswith(".ClipCommand") for t in self.task.commands.values())
        if plays and not self.task.clip:
            raise ValueError(f"task={self.task.name} needs a motion: add task.clip=FILE")
        if self.task.clip and self.terrain.is_uneven:
            raise ValueError(f"terrain={self.terrain.kind} does not go with a clip's flat floor")
        if (self.task.opponent is None) != (self.robot.agents is None):
            raise ValueError(
                "task.opponent and robot.agents go together, as in task=sumo robot=wrestlers"
            )
        return self
