"""The interface of a learning algorithm. docs/extending.md has an example."""

import inspect
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.parts import LearnerSettings
from rlpipe.config.schema import Network
from rlpipe.config.targets import import_target
from rlpipe.env.keys import to_key
from rlpipe.env.protocol import Metrics, Observations, Spec
from rlpipe.env.terms import blaming
from rlpipe.errors import UserError, suggest
from rlpipe.learn.rollout import Rollout


class Algorithm:
    """A learning algorithm: pure JAX functions of a state, which is any pytree of arrays.

    A subclass defines `init`, `act`, `update` and `apply`, and may define `policy`. An off-policy
    algorithm also defines `init_buffer` and `replay`.
    """

    carry_size = 0  # per world; the carry is zeroed when an episode ends
    exploration_size = 0  # further columns of the carry that only `act` gets, as for its noise
    actor_group = "actor"  # the observations that `apply` takes
    final_groups: Sequence[str] | None = None  # the groups kept in `final_obs`; None keeps all

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def init(self, key: jax.Array, obs: Observations) -> Any:
        """Return the initial state. `obs` are the worlds' first observations."""
        raise NotImplementedError

    def act(
        self, state: Any, carry: jax.Array, obs: Observations, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        """Return exploring actions (worlds, n), the next carry, and any extras for `update`."""
        raise NotImplementedError

    def update(
        self, state: Any, rollout: Rollout, key: jax.Array, schedule: Any
    ) -> tuple[Any, Metrics]:
        """Learn from a rollout. Return the next state, and scalar metrics to log.

        `schedule` is the share of the run that is done, from 0 to 1.
        """
        raise NotImplementedError

    def apply(self, policy: Any, carry: jax.Array, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the action to evaluate and export, and the next carry. `obs` is raw (rows, n)."""
        raise NotImplementedError

    def policy(self, state: Any) -> Any:
        """Return the part of the state that `apply` needs."""
        return state

    def init_buffer(self, obs: Observations) -> Any:
        """Return an empty replay buffer: any pytree of arrays whose first axis is the world."""
        return None

    def replay(self, buffer: Any, rollout: Rollout, key: jax.Array) -> tuple[Any, Any]:
        """Add a rollout to the buffer. Return it, and arrays [any, world, ...] to learn from.

        `update` finds those in `rollout.replayed`.
        """
        return buffer, None


def build_algorithm(config: LearnerSettings, spec: Spec) -> Algorithm:
    """Instantiate `algorithm._target_`. If the class takes a `config`, it is passed one."""
    kind = import_target("algorithm", config.algorithm.target, config.algorithm.source)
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
    """Raise if the environment has no such observation group. `key` is the config key to blame."""
    if group not in spec.groups:
        raise UserError(
            f"{key}: there is no observation group '{group}'. {suggest(group, spec.groups)}"
        )


def network_groups(spec: Spec, network: Network) -> dict[str, str]:
    """The observation group that the "actor" reads, and the one that the "critic" reads."""
    actor, critic = network.actor_group, network.critic_group
    absent = critic == "critic" and critic not in spec.groups  # no privileged observations
    groups = {"actor": actor, "critic": actor if absent else critic}
    for role, group in groups.items():
        require_group(spec, group, f"network.{role}_group")
    return groups


def state_shapes(algorithm: Algorithm) -> Any:
    """The shapes of an algorithm's state, which do not depend on the number of worlds."""
    obs = {group: jnp.zeros((1, size)) for group, size in algorithm.spec.obs_sizes.items()}
    return jax.eval_shape(algorithm.init, to_key(np.zeros(2, np.uint32)), obs)
