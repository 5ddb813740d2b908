"""Trained policies, loaded from checkpoints."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from rlpipe.config.validate import updated, validate
from rlpipe.env.protocol import Image, Input, Spec
from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm, build_algorithm, state_shapes
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.trees import from_arrays, misfits


@dataclass(frozen=True, eq=False)
class Policy:
    """A trained policy, as a function that can be compiled with `jax.jit`."""

    algorithm: Algorithm
    weights: Any
    action_clip: float

    def __call__(
        self, obs: Mapping[str, Any] | Any, carry: jax.Array | None = None
    ) -> tuple[jax.Array, jax.Array]:
        """The mean action, within the task's `action_clip`, and the next carry.

        `obs` is an environment's groups, or just the actor's, of shape (worlds, n) or (n,). A carry
        of None starts afresh. When a world's episode ends, zero its row of the carry.
        """
        group, spec = self.algorithm.actor_group, self.algorithm.spec
        values = jnp.asarray(obs[group] if isinstance(obs, Mapping) else obs, jnp.float32)
        if values.shape[-1:] != (spec.obs_sizes[group],):
            expected = _describe_interface(spec, group)
            raise ValueError(f"This policy sees {expected}, not shape {values.shape}.")
        if carry is None:
            carry = jnp.zeros((*values.shape[:-1], self.algorithm.carry_size), jnp.float32)
        with jax.enable_x64(False):
            return self._act(values, jnp.asarray(carry, jnp.float32))

    @functools.cached_property
    def _act(self) -> Any:
        def act(obs: jax.Array, carry: jax.Array) -> tuple[jax.Array, jax.Array]:
            rows = obs.reshape(-1, obs.shape[-1])
            before = carry.reshape(len(rows), carry.shape[-1])
            action, after = self.algorithm.apply(self.weights, before, rows)
            action = jnp.clip(action, -self.action_clip, self.action_clip)
            return action.reshape(*obs.shape[:-1], -1), after.reshape(carry.shape)

        return jax.jit(act)


def interface(spec: Spec) -> dict[str, Any]:
    """The names and sizes of a policy's inputs and actions, which its checkpoints store."""
    groups = {group: [list(term) for term in terms] for group, terms in spec.groups.items()}
    images = {"images": {name: list(it) for name, it in spec.images.items()}} if spec.images else {}
    return {"groups": groups, "actions": list(spec.action_names), **images}


def load_learner(checkpoint: Checkpoint, precision: str | None = None) -> tuple[Algorithm, Any]:
    """Rebuild the algorithm from a checkpoint's own config, and load its state."""
    config, saved = validate(checkpoint.notes["config"]), checkpoint.notes["interface"]
    if precision:
        config = updated(config, {"xla.matmul_precision": precision})
    groups = {group: [Input(*term) for term in terms] for group, terms in saved["groups"].items()}
    images = {name: Image(*image) for name, image in saved.get("images", {}).items()}
    algorithm = build_algorithm(config.learner, Spec(groups, saved["actions"], images=images))
    shapes, arrays = state_shapes(algorithm), checkpoint.arrays()
    if found := misfits(shapes, arrays, "learner."):
        raise UserError(
            f"The networks' code no longer fits {checkpoint.path}: {found[0]}. Go back to the code "
            "as it was."
        )
    return algorithm, from_arrays(shapes, arrays, "learner.")


def load_weights(
    checkpoint: Checkpoint, precision: str, spec: Spec | None = None
) -> tuple[Algorithm, Any]:
    """A checkpoint's algorithm and its policy's weights. Raise if they do not fit a `spec`."""
    algorithm, state = load_learner(checkpoint, precision)
    own, group = algorithm.spec, algorithm.actor_group
    if spec and (own.groups[group], own.action_size) != (spec.groups.get(group), spec.action_size):
        trained, given = _describe_interface(own, group), _describe_interface(spec, group)
        raise UserError(
            f"The policy in {checkpoint.path} sees {trained}, but this config gives it {given}. "
            "Use the same actor terms and robot."
        )
    return algorithm, algorithm.policy(state)


def _describe_interface(spec: Spec, group: str) -> str:
    """Describe a group's terms and the number of actions, for a message."""
    terms = ", ".join(f"{n} ({size * frames})" for n, size, frames in spec.groups.get(group, []))
    return f"{terms or 'nothing'} for {spec.action_size} actions"
