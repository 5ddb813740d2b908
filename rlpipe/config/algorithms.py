"""The schemas of the algorithms' settings, and their rules for sizing a run.

The supervisor sizes a run before JAX is imported, so these rules cannot live with the algorithms.
"""

import math
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from rlpipe.config.section import Name, NoNulls, Section, Share, Term

DISTILL = "distill"  # it has PPO's networks and minibatches, and so its settings
# A biped's noise shakes its base, so it would soon drop the noise, and then learn nothing more.
MIN_STD, BIPED_MIN_STD = 0.02, 0.2
CAUTION_RAMP, BIPED_CAUTION_RAMP = 1.0, 3.0  # a biped still falls often when its caution sets in


class Rules:
    """What the rest of the config asks of an algorithm's section, whose key is `KEY`."""

    KEY: ClassVar[str]
    SIZED: ClassVar[tuple[str, ...]] = ("rollout_steps",)  # keys that null leaves to the run

    def shrunk(self, worlds: int) -> dict[str, Any]:
        """The changes that let a debug profile train with so few worlds."""
        return {}

    def parts(self) -> int:
        """Into how many equal minibatches an iteration's steps are cut."""
        return 1

    def mirrors(self) -> bool | None:
        """Whether it also learns from mirror images. None leaves that to the robot."""
        return False

    def ties_weights(self) -> bool:
        """Whether that symmetry is in the networks' weights, so that no sample is mirrored."""
        return False

    def follows_parent(self) -> bool:
        """Whether a setting is still left to the policy that the run starts from."""
        return False

    def inferred(self, biped: bool, can_tie: bool) -> dict[str, Any]:
        """The changes that fill in what was left to the robot, once `mirrors` is settled."""
        return {}

    def follows_budget(self) -> bool:
        """Whether `total_steps` changes the steps before it."""
        return True

    def cautions(self, episode_steps: int) -> list[str]:
        """Settings that are valid, but known to spoil training."""
        return []


class AlgorithmConfig(Term, Rules):
    """The class that learns. Keys that the schema does not know are its arguments."""

    KEY: ClassVar[str] = "algorithm"
    name: str | None = None
    rollout_steps: PositiveInt | None = None


class LossTerm(Term):
    """A function whose value, times `weight`, is added to the loss."""

    weight: float


class Ppo(Section, Rules):
    """The settings of algorithm=ppo."""

    KEY: ClassVar[str] = "ppo"
    SIZED: ClassVar[tuple[str, ...]] = (
        *("rollout_steps", "symmetry", "equivariant"),
        *("min_std", "caution_ramp"),
    )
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
    min_std: PositiveFloat | None
    max_std: PositiveFloat
    symmetry: bool | None
    equivariant: bool | None = False
    max_lr_factor: Annotated[float, Field(ge=1)] = 3
    std_lr_factor: PositiveFloat = 1
    average_over: PositiveInt = 1
    refine_after: PositiveInt | None = None
    refine_factor: Annotated[float, Field(ge=1)] = 2
    polish_after: PositiveInt | None = None
    caution: NonNegativeFloat = 0
    caution_ramp: PositiveFloat | None = 3
    hint: bool | None = False
    hint_weight: PositiveFloat = 1.5
    hint_for: PositiveInt = 150
    normalize_steps: PositiveInt | None = None
    losses: Annotated[dict[Name, LossTerm], NoNulls] = Field(default_factory=dict)

    def shrunk(self, worlds: int) -> dict[str, Any]:
        return {"ppo.minibatches": math.gcd(worlds, self.minibatches)}

    def parts(self) -> int:
        return self.minibatches

    def mirrors(self) -> bool | None:
        return self.symmetry

    def ties_weights(self) -> bool:
        return bool(self.symmetry and self.equivariant)

    def follows_parent(self) -> bool:
        return self.equivariant is None

    def inferred(self, biped: bool, can_tie: bool) -> dict[str, Any]:
        tied = bool(self.symmetry and can_tie) if self.equivariant is None else self.equivariant
        floor = self.min_std or (BIPED_MIN_STD if biped else MIN_STD)
        ramp = self.caution_ramp or (BIPED_CAUTION_RAMP if biped else CAUTION_RAMP)
        return {"ppo.equivariant": tied, "ppo.min_std": floor, "ppo.caution_ramp": ramp}

    def follows_budget(self) -> bool:
        return self.schedule == "linear"

    def cautions(self, episode_steps: int) -> list[str]:
        longest = 1 - 1 / episode_steps
        if self.gamma <= longest:
            return []
        return [
            f"Warning: episodes of {episode_steps} steps end before the horizon of "
            f"ppo.gamma={self.gamma}. Time-outs then lean on values that the critic never learns, "
            "so loss/value may run away and the return fall. Raise task.episode_s, or set "
            f"ppo.gamma={math.floor(longest * 1000) / 1000} or less."
        ]

    @model_validator(mode="after")
    def _bounds_are_ordered(self) -> Self:
        if self.max_lr and self.min_lr > self.max_lr:
            raise ValueError("min_lr is above max_lr")
        if self.init_std > self.max_std:
            raise ValueError("init_std is above max_std")
        return self


RELEASED = AlgorithmConfig(_target_="rlpipe.learn.ppo.PPO", name="ppo")
