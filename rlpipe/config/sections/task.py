"""The schema of a task: its terms, each a function with parameters."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rlpipe.config.sections.base import (
    Direction,
    Link,
    Listed,
    Mirror,
    Name,
    NoNulls,
    Section,
    Share,
    Term,
    ordered,
)
from rlpipe.config.sections.cameras import DEPTH, Camera
from rlpipe.config.sections.entities import Entities


class ObservationTerm(Term):
    """An observation function, with the noise, delay and history that are applied to it."""

    noise: NonNegativeFloat = 0
    history: Annotated[int, Field(ge=1, le=100)] = 1
    delay: Annotated[tuple[NonNegativeInt, NonNegativeInt], AfterValidator(ordered)] = (0, 0)
    mirror: Mirror | list[Literal[-1, 1]] | None = None
    gate: str | None = None
    gate_speed: PositiveFloat | None = None


class RewardTerm(Term):
    """A reward per second: a step earns weight x term x control_dt."""

    weight: float


class TerminationTerm(Term):
    """A condition that ends an episode. With `time_out`, the return is bootstrapped."""

    time_out: bool = False


class CommandTerm(Term):
    """A command for the policy, sampled at each reset and then every `every_s` seconds."""

    every_s: PositiveFloat | None = None
    staggered: bool = False  # shorten each episode's first interval by a random amount
    mirror: Mirror | list[Literal[-1, 1]] | None = None  # for an observation of `mirror: commands`


class EventTerm(Term):
    """A function that changes the state, such as a push, and when it is applied."""

    mode: Literal["startup", "reset", "interval", "step"]
    every_s: PositiveFloat | None = None

    @model_validator(mode="after")
    def _interval_has_a_period(self) -> Self:
        if (self.mode == "interval") != (self.every_s is not None):
            raise ValueError("set every_s if, and only if, mode is interval")
        return self


class MarkerTerm(Term):
    """A point, disc or arrow for videos and viewers."""

    rgba: tuple[Share, Share, Share, Share] = (1, 0.3, 0.1, 1)
    size: PositiveFloat = 0.015


class TestTerm(Term):
    """A test of the exported policy in plain MuJoCo, at the end of a run."""

    episodes: PositiveInt = 16


class CurriculumTerm(Term):
    """A rule that moves the config value `key` from `start` to `end`."""

    key: str
    start: float | list[float]
    end: float | list[float]


Fps = Annotated[float, Field(ge=1, le=2000)]
Group = Annotated[dict[Name, ObservationTerm], NoNulls]
PRIVILEGED, EXTENDED = "critic", "actor"  # `critic` also gets `actor`'s terms, without noise


class Observations(Section):
    """Named groups of observation terms. `critic` also has `actor`'s terms, without noise."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Name, Group] = Field(init=False)
    actor: Group
    critic: Group

    @model_validator(mode="before")
    @classmethod
    def _null_removes_a_group(cls, groups: Any) -> Any:
        if not isinstance(groups, dict):
            return groups
        return {
            n: terms for n, terms in groups.items() if terms is not None or n in cls.model_fields
        }

    @property
    def groups(self) -> dict[str, dict[str, ObservationTerm]]:
        """The groups that hold terms of their own."""
        every = {"actor": self.actor, "critic": self.critic, **self.__pydantic_extra__}
        return {name: terms for name, terms in every.items() if terms}


class ContactPair(Section):
    """Two sets of bodies or geoms. Without `second`, it is everything else."""

    first: Annotated[list[str], Listed, Field(min_length=1)]
    second: Annotated[list[str] | None, Listed] = None


class Actuation(Section):
    """Latency, dropped commands and encoder bias between the policy and the motors."""

    latency: Annotated[tuple[Share, Share], AfterValidator(ordered)]
    drop_share: Share
    encoder_bias: NonNegativeFloat
    clamp: bool


class Opponent(Section):
    """The policy of the second agent in self-play."""

    kind: Literal["shared", "scripted", "run", "league"]
    script: Term
    run: str | None
    league_size: PositiveInt
    scripted_share: Annotated[float, Field(ge=0, lt=1)]
    promote_at: Share
    promote_every: PositiveInt
    win: str

    @model_validator(mode="after")
    def _run_is_named(self) -> Self:
        if self.kind == "run" and self.run is None:
            raise ValueError("kind=run needs task.opponent.run=FOLDER")
        return self


class Task(Section):
    """A task: a set of terms, or a whole environment that `make` builds."""

    name: str
    body: Literal["legged", "arm", "plain"]
    control_dt: PositiveFloat
    episode_s: PositiveFloat
    action_clip: PositiveFloat
    min_reward: float | None
    actuation: Actuation
    opponent: Opponent | None
    commands: Annotated[dict[Name, CommandTerm], NoNulls]
    observations: Observations
    rewards: Annotated[dict[Name, RewardTerm], NoNulls]
    terminations: Annotated[dict[Name, TerminationTerm], NoNulls]
    events: Annotated[dict[Name, EventTerm], NoNulls]
    metrics: Annotated[dict[Name, Term], NoNulls]
    markers: Annotated[dict[Name, MarkerTerm], NoNulls]
    curriculum: Annotated[dict[Name, CurriculumTerm], NoNulls]
    scores: Annotated[dict[str, Direction], NoNulls]
    tests: Annotated[dict[Name, TestTerm], NoNulls]
    scene: Entities
    actions: Annotated[dict[Name, Term], NoNulls]
    contacts: Annotated[dict[Name, ContactPair], NoNulls]
    cameras: Annotated[dict[Name, Camera], NoNulls]
    withheld: Annotated[list[str], Listed]
    collisions: Literal["floor", "all"] | None
    whole_body: bool
    table: bool
    grasps: str | None
    clip: Annotated[Annotated[list[str], Field(min_length=1)] | None, Listed]
    clip_fps: Fps | list[Fps] | None
    policy: str | None
    make: Term | None
    env: str | None

    @property
    def links(self) -> dict[str, Link]:
        """The other runs whose policies act in the task, by the name of the run's copy of each."""
        if self.opponent and self.opponent.kind == "run" and self.opponent.run:
            return {"opponent": Link("task.opponent.run", self.opponent.run)}
        return {}

    def steps(self, seconds: float) -> int:
        """The number of control steps in a span of time, at least one."""
        return max(1, round(seconds / self.control_dt))

    @model_validator(mode="after")
    def _episode_fits_the_clock(self) -> Self:
        if not 1 <= self.episode_s / self.control_dt < 2**30:
            raise ValueError("episode_s must span between 1 and 2^30 steps of control_dt")
        return self

    @model_validator(mode="after")
    def _scene_fits_the_body(self) -> Self:
        if self.table and self.body != "arm":
            raise ValueError("table is for an arm: set task.body=arm")
        held = self.scene.get(self.grasps or "")
        if self.grasps and not (self.table and held and held.is_free):
            raise ValueError("grasps names a free entity of task.scene, in a task with table: true")
        if isinstance(self.clip_fps, list) and len(self.clip_fps) != len(self.clip or []):
            raise ValueError("clip_fps is one number, or a list with one for each entry of clip")
        return self

    @model_validator(mode="after")
    def _policy_is_an_action(self) -> Self:
        commands_one = any(
            term.target.endswith(".trained_policy") for term in self.actions.values()
        )
        if commands_one and not self.policy:
            raise ValueError(f"{self.name} commands a trained policy: add task.policy=RUN")
        if self.policy and (len(self.actions) != 1 or self.opponent or not commands_one):
            raise ValueError(
                "policy needs rlpipe.tasks.skills.trained_policy as the one term of task.actions, "
                "as in task=navigate, and no opponent"
            )
        return self

    @model_validator(mode="after")
    def _images_come_from_cameras(self) -> Self:
        if self.cameras and self.opponent:
            raise ValueError("cameras are for a task with one robot, and this one has an opponent")
        for group, terms in self.observations.groups.items():
            for name, term in ((n, term) for n, term in terms.items() if term.target == DEPTH):
                key = f"observations.{group}.{name}"
                if name not in self.cameras or term.stored_params.get("camera") != name:
                    raise ValueError(f"{key} needs camera: {name}, and task.cameras.{name}")
                if group == PRIVILEGED:
                    raise ValueError(f"{key}: the critic takes no image. Give it true values")
                if term.noise or term.history > 1 or term.delay[1] or term.gate or term.mirror:
                    raise ValueError(
                        f"{key}: an image has no noise, delay, history, gate or mirror. See "
                        f"task.cameras.{name}.noise and .latency, and network=gru for a memory"
                    )
        return self

    @model_validator(mode="after")
    def _terms_or_an_env(self) -> Self:
        if not self.make:
            if not (self.observations.groups and self.rewards):
                raise ValueError("a task needs at least one observation and one reward term")
            if self.env:
                raise ValueError("env names an environment for task.make, as in task=playground")
            return self
        parts = ("commands", "rewards", "terminations", "events", "metrics", "curriculum")
        given = [
            p
            for p in (*parts, "scene", "actions", "contacts", "cameras", "opponent")
            if getattr(self, p)
        ]
        if self.min_reward is not None:
            given.append("min_reward")
        realism = self.actuation
        if realism.latency[1] or realism.drop_share or realism.encoder_bias:
            given.append("actuation")
        if given or self.observations.groups:
            raise ValueError(
                f"{(given or ['observations'])[0]} would be ignored, since task.make builds the "
                "whole environment"
            )
        return self
