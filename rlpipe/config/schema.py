"""The typed config. The defaults, and what each key means, are in conf/.

A key has a default here only if the configs of released runs lack it. That default keeps such a run
as it was.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rlpipe.config.launcher import Launcher
from rlpipe.config.terms import Section, Share, Task, Term
from rlpipe.config.tracking import Name, Notes, Tags, Tracking

Listed = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
Layers = Annotated[list[PositiveInt], Field(min_length=1)]
Port = Annotated[int, Field(ge=1, le=65535)]
Keep = Literal["model"]


class RobotConfig(Section):
    name: str
    path: str | None
    builtin: str | None
    menagerie: str | None
    packages: dict[str, str]
    base: str | None
    feet: Annotated[list[str] | None, Listed]
    end_effector: str | None
    joints: Annotated[list[str] | None, Listed]
    agents: Annotated[list[str], Field(min_length=2, max_length=2)] | None
    keyframe: str | None
    default_pose: dict[str, float]
    height: PositiveFloat | None
    gait_period: PositiveFloat | None
    swing_height: PositiveFloat | None
    steps_factor: PositiveFloat | None
    control: Literal["position", "direct"]
    kp: PositiveFloat | dict[str, PositiveFloat] | Keep | None
    kd: NonNegativeFloat | dict[str, NonNegativeFloat] | None
    armature: NonNegativeFloat | dict[str, NonNegativeFloat] | Keep | None
    action_scale: PositiveFloat | dict[str, PositiveFloat] | None
    sensors: Annotated[list[str], Listed]
    collisions: Literal["feet", "floor", "all", "none"] | None
    meshes: Literal["keep", "primitives"]
    cylinders: Literal["keep", "capsules"]
    max_hull_vertices: Annotated[int, Field(ge=4)] | None
    cone: Literal["pyramidal", "elliptic", "model"]
    integrator: Literal["implicitfast", "implicit", "euler", "rk4", "model"]
    solver_iterations: PositiveInt | Keep | None
    solver_tolerance: NonNegativeFloat | Keep
    line_search_iterations: PositiveInt | Keep | None
    margin: NonNegativeFloat | Keep
    foot_condim: Literal[3, 4, 6, "model"]
    foot_solimp: tuple[Share, Share, PositiveFloat] | Keep | None
    substeps: PositiveInt

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if not (self.path or self.builtin or self.menagerie):
            raise ValueError("no model is named: add robot.path=FILE (MJCF or URDF)")
        return self


class Ppo(Section):
    rollout_steps: PositiveInt | None
    epochs: PositiveInt
    minibatches: PositiveInt
    gamma: Share
    gae_lambda: Share
    clip: PositiveFloat
    entropy: NonNegativeFloat
    value_weight: NonNegativeFloat
    max_grad_norm: PositiveFloat
    lr: PositiveFloat
    schedule: Literal["adaptive", "linear", "constant"]
    target_kl: PositiveFloat
    min_lr: PositiveFloat
    max_lr: PositiveFloat | None
    init_std: PositiveFloat
    min_std: PositiveFloat
    max_std: PositiveFloat
    symmetry: bool | None

    @model_validator(mode="after")
    def _bounds_are_ordered(self) -> Self:
        if self.max_lr and self.min_lr > self.max_lr:
            raise ValueError("min_lr is above max_lr")
        if not self.min_std <= self.init_std <= self.max_std:
            raise ValueError("init_std must lie between min_std and max_std")
        return self


class Network(Section):
    actor: Term
    actor_layers: Layers | None
    critic_layers: Layers | None


class PhysicsConfig(Section):
    engine: Literal["auto", "native", "mjx", "warp"]
    threads: PositiveInt | None
    contacts_per_world: PositiveInt | None
    constraints_per_world: PositiveInt | None
    provisional: bool = False


class Terrain(Section):
    kind: Literal["flat", "rough"]
    levels: Annotated[int, Field(ge=2, le=20)]
    tile_m: Annotated[float, Field(ge=3, le=20)]
    cell_m: Annotated[float, Field(ge=0.04, le=0.5)]
    max_slope: NonNegativeFloat
    max_bump: NonNegativeFloat
    max_step: NonNegativeFloat
    seed: NonNegativeInt


class Size(Section):
    num_envs: PositiveInt
    total_steps: PositiveInt
    layers: Layers
    rollout_steps: PositiveInt = 24


class Checkpointing(Section):
    every_s: NonNegativeFloat
    keep: PositiveInt
    load: Literal["latest", "best"] | NonNegativeInt


class Evaluation(Section):
    every: NonNegativeInt
    episodes: PositiveInt
    background: bool | None = None
    sweep: Annotated[list[Literal["friction", "payload", "push", "latency"]], Listed]
    friction: list[PositiveFloat]
    payload: list[NonNegativeFloat]
    push: list[NonNegativeFloat]
    latency: list[Share]


class Play(Section):
    viewer: Literal["auto", "window", "browser", "video"]
    port: Port


class Ui(Section):
    port: Port


class Watchdog(Section):
    stall_s: PositiveFloat
    slowdown: Annotated[float, Field(gt=1)]
    first_time: Annotated[float, Field(ge=1)]
    max_restarts: NonNegativeInt


class Guards(Section):
    max_state: PositiveFloat
    max_reward: PositiveFloat
    max_observation: PositiveFloat
    max_bad_share: Share
    patience: PositiveInt
    max_incidents: PositiveInt
    check_memory: bool
    collapse_drop: Annotated[float, Field(gt=0)] | None
    value_runaway: Annotated[float, Field(gt=1)] | None = 1000
    rollbacks: NonNegativeInt
    rollback_lr: Annotated[float, Field(gt=0, le=1)]


class Xla(Section):
    matmul_precision: Literal["highest", "high", "default"]
    triton_gemm: bool
    preallocate: bool
    cache: bool
    clear_cache: bool
    cpu_devices: PositiveInt | None


class Debug(Section):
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
    backend: Literal["auto", "egl", "osmesa", "xvfb", "none"]
    width: Annotated[int, Field(ge=16, le=4096, multiple_of=2)]
    height: Annotated[int, Field(ge=16, le=4096, multiple_of=2)]
    fps: PositiveInt
    seconds: PositiveFloat


class Config(Section):
    exp_dir: str | None
    name: Name = None
    notes: Notes = None
    tags: Tags = {}  # noqa: RUF012 (pydantic copies it)
    seed: Annotated[int, Field(ge=0, lt=2**32)]
    device: Literal["auto", "cpu", "gpu"]
    num_envs: Annotated[int, Field(gt=0, le=2**20)] | None
    total_steps: Annotated[int, Field(gt=0, le=2**53)] | None
    init_from: str | None
    accept_changes: bool
    agent: Literal["policy", "zero", "random"]
    incident: str | None
    task: Task
    robot: RobotConfig
    terrain: Terrain
    physics: PhysicsConfig
    network: Network
    ppo: Ppo
    sizes: dict[Literal["cpu", "gpu"], Size]
    checkpoint: Checkpointing
    eval: Evaluation
    play: Play
    ui: Ui
    watchdog: Watchdog
    guards: Guards
    xla: Xla
    debug: Debug
    render: Render
    tracking: Tracking
    launcher: Launcher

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
        assert self.ppo.rollout_steps is not None
        return self.ppo.rollout_steps

    @property
    def batch_steps(self) -> int:
        """Environment steps per iteration."""
        return self.worlds * self.rollout_steps

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)

    @model_validator(mode="after")
    def _parts_fit_together(self) -> Self:
        if self.terrain.kind == "rough" and self.task.body != "legged":
            raise ValueError("terrain=rough needs a legged task, such as task=walking")
        if (self.task.opponent is None) != (self.robot.agents is None):
            raise ValueError(
                "task.opponent and robot.agents go together, as in task=sumo robot=wrestlers"
            )
        return self
