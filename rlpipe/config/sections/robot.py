"""The schema of the robot."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from rlpipe.config.sections.base import Listed, Section, Share, ordered

Keep = Literal["model"]
Span = Annotated[tuple[float, float], AfterValidator(ordered)]
Axis = Literal["x", "y", "z", "+x", "+y", "+z", "-x", "-y", "-z"]


class RobotConfig(Section):
    """The robot's model file, and how it is adapted. A value of None is inferred."""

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
    gait: Literal["trot", "pace", "bound", "walk"] | list[Share] | dict[str, Share]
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
    cone: Literal["pyramidal", "elliptic", "model"] | None
    integrator: Literal["implicitfast", "implicit", "euler", "rk4", "model"]
    solver_iterations: PositiveInt | Keep | None
    solver_tolerance: NonNegativeFloat | Keep
    line_search_iterations: PositiveInt | Keep | None
    margin: NonNegativeFloat | Keep
    foot_condim: Literal[3, 4, 6, "model"]
    foot_solimp: tuple[Share, Share, PositiveFloat] | Keep | None
    substeps: PositiveInt
    solver_limits: dict[str, tuple[PositiveInt, PositiveInt]]
    biped_steps_factor: PositiveFloat
    leg_damping_s: NonNegativeFloat
    self_collisions: bool | None
    damping: NonNegativeFloat | dict[str, NonNegativeFloat] | Keep | None
    frictionloss: NonNegativeFloat | dict[str, NonNegativeFloat] | Keep | None
    latency: Annotated[tuple[Share, Share], AfterValidator(ordered)] | None
    randomization: dict[Literal["armature", "damping", "frictionloss", "bias"], dict[str, Span]]
    full_torque_at: PositiveFloat
    biped_full_torque_at: PositiveFloat
    biped_damping_s: NonNegativeFloat
    gait_period_1m: PositiveFloat
    biped_gait_period_1m: PositiveFloat
    slip_scale: PositiveFloat | None
    up: Axis | None
    forward: Axis | None
    foot_solref: tuple[float, float] | Keep | None
    effort_limit: PositiveFloat | dict[str, PositiveFloat] | None
    joint_range: dict[str, Span]
