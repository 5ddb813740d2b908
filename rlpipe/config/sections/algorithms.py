"""The schemas of the algorithms' settings, and their rules for sizing a run.

The supervisor sizes a run before JAX is imported, so these rules cannot live with the algorithms.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from rlpipe.config.sections.base import Name, NoNulls, Section, Share, Size, Term

DISTILL = "distill"  # distillation uses PPO's networks and minibatches, and the section `ppo`
# The keys of `ppo` that algorithm=distill sets itself, or does not read.
FIXED_BY_DISTILL = (
    *("lr", "schedule", "target_kl", "min_lr", "max_lr", "max_lr_factor", "entropy"),
    *("init_std", "min_std", "max_std", "std_lr_factor"),
)


def horizon_warnings(key: str, gamma: float, episode_steps: int) -> list[str]:
    """A warning if episodes are shorter than the horizon of the discount `gamma`."""
    longest = 1 - 1 / episode_steps
    if gamma <= longest:
        return []
    return [
        f"Warning: episodes of {episode_steps} steps end before the horizon of {key}={gamma}. "
        "Time-outs then bootstrap from values that the critic never trains on, so loss/value may "
        "run away and the return fall. Raise task.episode_s, or set "
        f"{key}={math.floor(longest * 1000) / 1000} or less."
    ]


class Rules:
    """What sizing and checking a run need to know of an algorithm. `KEY` names its section."""

    KEY: ClassVar[str]
    SIZED: ClassVar[tuple[str, ...]] = ("rollout_steps",)  # filled in for a new run if null

    def own_sizes(self) -> Mapping[Literal["cpu", "gpu"], Size] | None:
        """The algorithm's own defaults by device, if they take the place of the task's `sizes`."""
        return None

    def shrunk(self, worlds: int) -> dict[str, Any]:
        """The config changes that let a debug profile train with only `worlds` environments."""
        return {}

    def parts(self) -> int:
        """The number of equal minibatches into which an iteration's steps are split."""
        return 1

    def size_problem(self, worlds: int) -> str | None:
        """The error message if its sizes do not work with `worlds` environments, or None."""
        return None

    def stored_steps(self) -> int:
        """The number of environment steps that a replay buffer holds."""
        return 0

    def mirrors(self) -> bool | None:
        """Whether the algorithm uses left-right symmetry. None means that a test decides."""
        return False

    def ties_weights(self) -> bool:
        """Whether the symmetry is built into the weights, so that no sample is mirrored."""
        return False

    def follows_parent(self) -> bool:
        """Whether a setting is still to be taken from the policy that `init_from` names."""
        return False

    def inferred(self, can_tie: bool) -> dict[str, Any]:
        """The config changes that fill in open settings. `can_tie` allows equivariant networks."""
        return {}

    def follows_budget(self) -> bool:
        """Whether `total_steps` affects training before its end, as under a linear decay."""
        return True

    def warnings(self, episode_steps: int) -> list[str]:
        """Warnings about settings that are valid, but known to harm training."""
        return []

    def why_ineffective(self, name: str) -> str | None:
        """The reason why the setting `name` has no effect, with the fix, or None."""
        return None

    def schedulable(self) -> dict[str, Any]:
        """The settings that can follow a schedule."""
        return {}

    def summary(self) -> list[str]:
        """The main settings in a line or two."""
        return []


class AlgorithmConfig(Term, Rules):
    """The algorithm's class. Keys that the schema does not know are its arguments."""

    KEY: ClassVar[str] = "algorithm"
    name: str | None = None
    rollout_steps: PositiveInt | None = None

    def schedulable(self) -> dict[str, Any]:
        return self.stored_params


class LossTerm(Term):
    """A function whose value, times `weight`, is added to the loss."""

    weight: float

    @property
    def group(self) -> str | None:
        """The observation group that the term reads from `Batch.groups`, if it names one."""
        named = self.stored_params.get("group")
        return named if isinstance(named, str) else None


class Ppo(Section, Rules):
    """The settings of algorithm=ppo."""

    KEY: ClassVar[str] = "ppo"
    SIZED: ClassVar[tuple[str, ...]] = ("rollout_steps", "symmetry", "equivariant")
    # The other numbers decide the shapes of arrays, or are read only at the start.
    SCHEDULABLE: ClassVar[tuple[str, ...]] = (
        *("gamma", "gae_lambda", "clip", "value_clip", "entropy", "value_weight", "max_grad_norm"),
        *("lr", "target_kl", "min_lr", "max_lr", "max_lr_factor", "min_std", "max_std"),
        *("std_lr_factor", "ema_steps"),
    )
    rollout_steps: PositiveInt | None
    epochs: PositiveInt
    minibatches: PositiveInt
    gamma: Share
    gae_lambda: Share
    clip: PositiveFloat
    value_clip: PositiveFloat | None
    entropy: NonNegativeFloat
    value_weight: NonNegativeFloat
    max_grad_norm: PositiveFloat
    grad_clip: Literal["separate", "joint"]
    lr: PositiveFloat
    schedule: Literal["adaptive", "linear", "constant"]
    target_kl: PositiveFloat
    min_lr: PositiveFloat
    max_lr: PositiveFloat | None
    init_std: PositiveFloat
    min_std: PositiveFloat
    max_std: PositiveFloat
    symmetry: bool | None
    equivariant: bool | None
    max_lr_factor: Annotated[float, Field(ge=1)]
    std_lr_factor: PositiveFloat
    ema_steps: NonNegativeInt
    normalize_advantages: Literal["batch", "minibatch", "none"]
    normalize_values: bool
    normalize_obs: bool
    normalize_steps: PositiveInt | None
    losses: Annotated[dict[Name, LossTerm], NoNulls]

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

    def inferred(self, can_tie: bool) -> dict[str, Any]:
        tied = bool(self.symmetry and can_tie) if self.equivariant is None else self.equivariant
        return {"ppo.equivariant": tied}

    def follows_budget(self) -> bool:
        return self.schedule == "linear"

    def warnings(self, episode_steps: int) -> list[str]:
        return horizon_warnings("ppo.gamma", self.gamma, episode_steps)

    def why_ineffective(self, name: str) -> str | None:
        if (
            name in ("target_kl", "min_lr", "max_lr", "max_lr_factor")
            and self.schedule != "adaptive"
        ):
            return f"it is for ppo.schedule=adaptive, and this one is {self.schedule}."
        if name == "max_lr_factor" and self.max_lr:
            return "ppo.max_lr takes its place. Set ppo.max_lr=null."
        if name == "normalize_steps" and self.normalize_steps and not self.normalize_obs:
            return "it needs ppo.normalize_obs=true."
        if name == "equivariant" and self.equivariant and self.symmetry is False:
            return "it needs ppo.symmetry=true."
        return None

    def schedulable(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include={*self.SCHEDULABLE, "losses"})

    def summary(self) -> list[str]:
        rate = self.schedule.replace("adaptive", f"follows a KL of {self.target_kl:g}")
        features = {
            "equivariant networks" if self.ties_weights() else "mirrored samples": self.symmetry,
            f"a moving average over {self.ema_steps:,} steps": self.ema_steps,
            **{f"the loss term {name}": True for name in self.losses},
        }
        used = ", ".join(name for name, is_on in features.items() if is_on)
        return [
            f"PPO: {self.rollout_steps} steps a rollout, {self.epochs} epochs of "
            f"{self.minibatches} minibatches, gamma {self.gamma:g}, lambda {self.gae_lambda:g}, "
            f"lr {self.lr:g} ({rate})",
            *([f"With {used}"] if used else []),
        ]

    @model_validator(mode="after")
    def _bounds_are_ordered(self) -> Self:
        if self.max_lr and self.min_lr > self.max_lr:
            raise ValueError("min_lr is above max_lr")
        if self.init_std > self.max_std:
            raise ValueError("init_std is above max_std")
        return self
