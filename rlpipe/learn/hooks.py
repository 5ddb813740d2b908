"""The hooks through which schedules, guards, warm starts and diagnostics reach an algorithm.

`Hooks` derives them all from the five methods of `Algorithm`, so a user's algorithm needs nothing
here. A built-in algorithm registers a more specific subclass with `hooks_of`.
"""

import copy
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe import trees
from rlpipe.env.protocol import Metrics
from rlpipe.env.terms import blaming
from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm
from rlpipe.learn.rollout import Rollout

REJECTED = "guard/rejected_update"
FIRST_BAD = "first_bad"  # the index in `checked_names` of the first non-finite quantity


class Defect(NamedTuple):
    """A bug in the networks that an update has revealed, and that ends the run."""

    source: str
    summary: str
    advice: str
    facts: dict[str, Any]


class Teacher(NamedTuple):
    """A trained policy: `algorithm.apply` with `weights`, clipped to `action_clip`."""

    algorithm: Algorithm
    weights: Any
    action_clip: float


class Hooks:
    """The default hooks, which work for any algorithm."""

    watched: Sequence[str] = ("loss/",)  # prefixes of the metrics that may explain a collapse
    instability_advice = "a lower learning rate"

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm

    def schedule(self, progress: float) -> Any:
        """The argument `schedule` of `update`. `progress` is the share of the run that is done."""
        return np.float32(progress)

    def with_scheduled_values(self, step: jax.Array, values: Mapping[str, jax.Array]) -> Algorithm:
        """The algorithm with the values that `schedules` gives at a step, by config key.

        By default it is a copy whose attribute NAME has the value of `algorithm.NAME`.
        """
        algorithm = copy.copy(self.algorithm) if values else self.algorithm
        for key, value in values.items():
            if not hasattr(algorithm, name := key.removeprefix("algorithm.")):
                raise UserError(
                    f"schedules.{key}: {type(algorithm).__name__} must keep that argument as "
                    f"self.{name}, and read it in `update`."
                )
            setattr(algorithm, name, value)
        return algorithm

    def set_teacher(self, teacher: Teacher) -> None:
        """Give the algorithm the policy that `algorithm.teacher` names, before training."""
        name = type(self.algorithm).__name__
        raise UserError(f"algorithm.teacher: {name} does not take a teacher.")

    def guarded_update(
        self, state: Any, rollout: Rollout, key: jax.Array, schedule: Any
    ) -> tuple[Any, Metrics]:
        """Run an update, and keep the old state if the new one has a NaN or an infinity."""
        with blaming("algorithm: update"):
            new, metrics = self.algorithm.update(state, rollout, key, schedule)
            if found := trees.misfits(new, trees.named(jax.tree.map(trees.plain, state)), ""):
                raise UserError(f"it must return a state like that of init, but {found[0]}.")
            if wide := [name for name, value in metrics.items() if jnp.ndim(value)]:
                raise UserError(f"its metric {wide[0]} must be one number.")
        bad = jnp.stack([~jnp.isfinite(trees.plain(leaf)).all() for leaf in jax.tree.leaves(new)])
        kept = jax.tree.map(lambda old, leaf: jnp.where(bad.any(), old, leaf), state, new)
        return kept, {**metrics, REJECTED: bad.any(), FIRST_BAD: bad.argmax()}

    def checked_names(self, state: Any) -> list[str]:
        """The names of the checked quantities, which the metric FIRST_BAD indexes."""
        return list(trees.named(state, "algorithm."))

    def first_non_finite(
        self, state: Any, rollout: Rollout, key: jax.Array, schedule: Any
    ) -> tuple[str, Callable[[], jax.Array]] | None:
        """Name a rejected update's first non-finite quantity, with a function to recompute it."""
        metrics = jax.jit(self.guarded_update)(state, rollout, key, schedule)[1]
        index = int(metrics[FIRST_BAD])

        def quantity() -> jax.Array:
            return jax.tree.leaves(self.algorithm.update(state, rollout, key, schedule)[0])[index]

        return (self.checked_names(state)[index], quantity) if metrics[REJECTED] else None

    def rollout_metrics(self, state: Any, rollout: Rollout) -> Metrics:
        """Metrics of a rollout, computed before the update so that curricula can read them."""
        return {}

    def statistics(self, before: Any, after: Any, rollout: Rollout) -> Metrics:
        """Extra metrics of an update, for debug=collapse."""
        return {}

    def find_defect(
        self, state: Any, rollout: Rollout, row: dict[str, float], to_host: Callable[[Any], Any]
    ) -> Defect | None:
        """Look for a bug in the networks after an update from `state`, whose metrics are `row`."""
        return None

    def seen_obs(self, policy: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and std of the actor's non-image observations during training, if known."""
        return None

    def rolled_back(self, best: Any, current: Any, lr_factor: float) -> Any:
        """The state to continue from after a collapse, given that of the best checkpoint."""
        return best

    def reconfigured(self, state: Any, changed: Collection[str]) -> Any:
        """The state to resume from, given the config keys whose values have `changed`."""
        return state

    def warm_start(self, fresh: Any, parent: Algorithm, inherited: Any) -> Any:
        """The initial state with `init_from`, given the parent run's algorithm and state."""
        if found := trees.misfits(fresh, trees.to_arrays(inherited), ""):
            raise UserError(f"init_from: the states differ: {found[0]}. Use the same algorithm.")
        return inherited


@functools.singledispatch
def hooks_of(algorithm: Algorithm) -> Hooks:
    """The hooks registered for the algorithm's class, or else the default ones."""
    return Hooks(algorithm)
