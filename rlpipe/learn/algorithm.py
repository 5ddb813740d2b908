"""What the training loop asks of an algorithm. docs/extending.md has an example."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe import trees
from rlpipe.config.schema import Config
from rlpipe.env.keys import to_key
from rlpipe.env.protocol import Metrics, Observations, Spec
from rlpipe.env.terms import blaming, import_target
from rlpipe.errors import UserError, suggest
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
    def algorithm(self) -> "Algorithm": ...
    @property
    def weights(self) -> Any: ...
    @property
    def action_clip(self) -> float: ...


class Algorithm:
    """Pure JAX functions of a state, which is any pytree of arrays.

    A subclass defines `init`, `act`, `update` and `apply`. The rest have defaults.
    """

    carry_size = 0  # per world; the carry is zeroed when an episode ends
    actor_group = "actor"  # the observations that `apply` takes
    final_groups: Sequence[str] | None = None  # those of `final_obs` that it reads; None is all
    watched: Sequence[str] = ("loss/",)  # metrics that may tell why a return collapsed
    calmer = "a lower learning rate"  # what to try then

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def init(self, key: jax.Array, obs: Observations) -> Any:
        """The first state. `obs` are the worlds' first observations."""
        raise NotImplementedError

    def act(
        self, state: Any, carry: jax.Array, obs: Observations, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        """Actions to explore with (worlds, n), the next carry, and any arrays for the update."""
        raise NotImplementedError

    def update(
        self, state: Any, rollout: Rollout, key: jax.Array, schedule: Any
    ) -> tuple[Any, Metrics]:
        """The next state, and numbers to log."""
        raise NotImplementedError

    def apply(self, policy: Any, carry: jax.Array, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The action to evaluate and export, and the next carry. `obs` is (rows, n), raw."""
        raise NotImplementedError

    def policy(self, state: Any) -> Any:
        """The part of the state that `apply` needs."""
        return state

    def schedule(self, progress: float) -> Any:
        """What `update` gets from the host. `progress` is the share of the run that is done."""
        return np.float32(progress)

    def scheduled(self, step: jax.Array, values: Mapping[str, jax.Array]) -> Self:
        """The algorithm for the update at a step, with the values of `schedules` by config key.

        By default it is a copy whose attribute NAME has the value of `algorithm.NAME`.
        """
        algorithm = copy.copy(self) if values else self
        for key, value in values.items():
            if not hasattr(self, name := key.removeprefix("algorithm.")):
                raise UserError(
                    f"schedules.{key}: {type(self).__name__} must keep that argument as "
                    f"self.{name}, and read it in `update`."
                )
            setattr(algorithm, name, value)
        return algorithm

    def study(self, teacher: Teacher) -> None:
        """Before training, it gets the policy that the config names as its teacher."""
        raise UserError(f"algorithm.teacher: {type(self).__name__} learns from no teacher.")

    # What follows serves the guards, warm starts and diagnostics.

    def guarded_update(
        self, state: Any, rollout: Rollout, key: jax.Array, schedule: Any
    ) -> tuple[Any, Metrics]:
        """An update that is rejected if it leaves a number that is not finite."""
        with blaming("algorithm: update"):
            new, metrics = self.update(state, rollout, key, schedule)
            if found := trees.misfits(new, trees.named(jax.tree.map(trees.plain, state)), ""):
                raise UserError(f"it must return a state like that of init, but {found[0]}.")
            if wide := [name for name, value in metrics.items() if jnp.ndim(value)]:
                raise UserError(f"its metric {wide[0]} must be one number.")
        bad = jnp.stack([~jnp.isfinite(trees.plain(leaf)).all() for leaf in jax.tree.leaves(new)])
        kept = jax.tree.map(lambda old, leaf: jnp.where(bad.any(), old, leaf), state, new)
        return kept, {**metrics, REJECTED: bad.any(), FIRST_BAD: bad.argmax()}

    def checked_names(self, state: Any) -> list[str]:
        """What the metric FIRST_BAD counts through."""
        return list(trees.named(state, "algorithm."))

    def first_bad(
        self, state: Any, rollout: Rollout, key: jax.Array, schedule: Any
    ) -> tuple[str, Callable[[], jax.Array]] | None:
        """For an update that is rejected: the first bad quantity, and a function to compute it."""
        metrics = jax.jit(self.guarded_update)(state, rollout, key, schedule)[1]
        index = int(metrics[FIRST_BAD])

        def quantity() -> jax.Array:
            return jax.tree.leaves(self.update(state, rollout, key, schedule)[0])[index]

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
        """Runs on the host after each update, with the state from before it and its metrics."""
        return None

    def typical_obs(self, policy: Any) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread of the actor's input, with which the export is checked."""
        size = self.spec.obs_sizes[self.actor_group]
        return np.zeros(size), np.ones(size)

    def rolled_back(self, best: Any, current: Any, lr_factor: float) -> Any:
        """The state to go on from after a collapse."""
        return best

    def reconfigured(self, state: Any, changed: Collection[str]) -> Any:
        """The state to resume from, when the values of these config keys have changed."""
        return state

    def warm_start(self, fresh: Any, parent: "Algorithm", inherited: Any) -> Any:
        """The first state of a run whose `init_from` names `parent`, in the state `inherited`."""
        if found := trees.misfits(fresh, trees.to_arrays(inherited), ""):
            raise UserError(f"init_from: the states differ: {found[0]}. Use the same algorithm.")
        return inherited


def build_algorithm(config: Config, spec: Spec) -> Algorithm:
    """The class that `algorithm` names. One that has a parameter `config` gets the whole config."""
    kind = import_target("algorithm", config.algorithm.target)
    if not (inspect.isclass(kind) and issubclass(kind, Algorithm)):
        raise UserError(
            "algorithm._target_ must be a subclass of rlpipe.learn.algorithm.Algorithm."
        )
    required = ("init", "act", "update", "apply")
    if missing := [name for name in required if getattr(kind, name) is getattr(Algorithm, name)]:
        raise UserError(f"algorithm: {kind.__name__} must define {', '.join(missing)}.")
    offered = {"config": config} if "config" in inspect.signature(kind).parameters else {}
    with blaming("algorithm"):
        algorithm = kind(spec, **offered, **config.algorithm.params)
    algorithm.spec = spec
    require_group(spec, algorithm.actor_group, "algorithm.actor_group")
    return algorithm


def require_group(spec: Spec, group: str, key: str) -> None:
    """Refuse an observation group that the environment does not have."""
    if group not in spec.groups:
        raise UserError(
            f"{key}: there is no observation group '{group}'. {suggest(group, spec.groups)}"
        )


def state_shapes(algorithm: Algorithm) -> Any:
    """The shapes of its state, which do not depend on the number of worlds."""
    obs = {group: jnp.zeros((1, size)) for group, size in algorithm.spec.obs_sizes.items()}
    return jax.eval_shape(algorithm.init, to_key(np.zeros(2, np.uint32)), obs)
