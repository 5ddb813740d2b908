"""What schedules, guards, warm starts and diagnostics need of an algorithm beyond its five methods.

`Hooks` works for any algorithm. One that can do better registers a subclass with `hooks_of`.
"""

import copy
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe import trees
from rlpipe.env.protocol import Metrics
from rlpipe.env.terms import blaming
from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm
from rlpipe.learn.rollout import Rollout

REJECTED, FIRST_BAD = "guard/rejected_update", "first_bad"


class Defect(NamedTuple):
    """A fault of the networks that an update has shown, and that ends the run."""

    source: str
    summary: str
    advice: str
    facts: dict[str, Any]


class Teacher(Protocol):
    """A trained policy: `algorithm.apply` with `weights`."""

    @property
    def algorithm(self) -> Algorithm: ...
    @property
    def weights(self) -> Any: ...
    @property
    def action_clip(self) -> float: ...


class Hooks:
    """The services around one algorithm, built from its own methods alone."""

    watched: Sequence[str] = ("loss/",)  # prefixes of the metrics that may explain a collapse
    instability_advice = "a lower learning rate"

    def __init__(self, algorithm: Algorithm) -> None:
        self.algorithm = algorithm

    def schedule(self, progress: float) -> Any:
        """What `update` gets from the host. `progress` is the share of the run that is done."""
        return np.float32(progress)

    def scheduled(self, step: jax.Array, values: Mapping[str, jax.Array]) -> Algorithm:
        """The algorithm for the update at a step, with the values of `schedules` by config key.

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
        """Hand the algorithm the policy that `algorithm.teacher` names, before training."""
        name = type(self.algorithm).__name__
        raise UserError(f"algorithm.teacher: {name} learns from no teacher.")

    def guarded_update(
        self, state: Any, rollout: Rollout, key: jax.Array, schedule: Any
    ) -> tuple[Any, Metrics]:
        """An update that is rejected if it leaves a number that is not finite."""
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

    def first_bad(
        self, state: Any, rollout: Rollout, key: jax.Array, schedule: Any
    ) -> tuple[str, Callable[[], jax.Array]] | None:
        """For an update that is rejected: the first bad quantity, and a function to compute it."""
        metrics = jax.jit(self.guarded_update)(state, rollout, key, schedule)[1]
        index = int(metrics[FIRST_BAD])

        def quantity() -> jax.Array:
            return jax.tree.leaves(self.algorithm.update(state, rollout, key, schedule)[0])[index]

        return (self.checked_names(state)[index], quantity) if metrics[REJECTED] else None

    def rollout_metrics(self, state: Any, rollout: Rollout) -> Metrics:
        """Numbers to log that curricula can read too."""
        return {}

    def statistics(self, before: Any, after: Any, rollout: Rollout) -> Metrics:
        """Further numbers for debug=collapse."""
        return {}

    def defect(
        self, state: Any, rollout: Rollout, row: dict[str, float], to_host: Callable[[Any], Any]
    ) -> Defect | None:
        """A fault that ends the run, if the update from `state` that gave `row` shows one."""
        return None

    def typical_obs(self, policy: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread of the actor's input, with which the export is checked."""
        size = self.algorithm.spec.obs_sizes[self.algorithm.actor_group]
        return np.zeros(size), np.ones(size)

    def rolled_back(self, best: Any, current: Any, lr_factor: float) -> Any:
        """The state to go on from after a collapse."""
        return best

    def reconfigured(self, state: Any, changed: Collection[str]) -> Any:
        """The state to resume from, when the values of these config keys have changed."""
        return state

    def warm_start(self, fresh: Any, parent: Algorithm, inherited: Any) -> Any:
        """The first state of a run whose `init_from` names `parent`, in the state `inherited`."""
        if found := trees.misfits(fresh, trees.to_arrays(inherited), ""):
            raise UserError(f"init_from: the states differ: {found[0]}. Use the same algorithm.")
        return inherited


@functools.singledispatch
def hooks_of(algorithm: Algorithm) -> Hooks:
    """The hooks that are registered for the algorithm's class, or else the general ones."""
    return Hooks(algorithm)
