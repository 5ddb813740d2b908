"""The `Env` protocol that users implement, and the types that describe an environment."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlpipe.env.faults import Fault

Observations = dict[str, jax.Array]  # by group, each (worlds, n)
Metrics = dict[str, jax.Array]
Snapshot = dict[str, jax.Array]  # qpos, qvel, ctrl and command, each (worlds, n)
Signed = tuple[np.ndarray, np.ndarray]  # a mirror image is values[..., order] * sign
TIME_OUT = "time_out"


class Info(struct.PyTreeNode):
    """The details of a step that guards and logs need. The first axis is the world."""

    fault: Fault  # a world with a fault is reset, and its step is ignored
    overflow: jax.Array  # the engine's flags if it dropped contacts, and else 0
    episode_return: jax.Array  # so far, with this step
    episode_length: jax.Array
    rewards: jax.Array  # (worlds, terms): weighted, per second
    causes: jax.Array  # (worlds, causes): why the episode ended

    @classmethod
    def blank(cls, worlds: int, names: "Names") -> "Info":
        """The info of a reset."""
        zeros, count = jnp.zeros(worlds), jnp.zeros(worlds, jnp.int32)
        rewards, causes = (jnp.zeros((worlds, len(n))) for n in (names.rewards, names.causes))
        return cls(Fault(count - 1, count, zeros), zeros, zeros, count, rewards, causes > 0)


class EnvState(struct.PyTreeNode):
    """What `reset` and `step` return. The first axis of every array is the world.

    A world whose episode ends is reset in the same step: `obs` is then the new episode's first
    observation, and `final_obs` the old one's last.
    """

    obs: Observations
    final_obs: Observations
    reward: jax.Array
    terminated: jax.Array  # the episode ended in a terminal state: no bootstrapping
    truncated: jax.Array  # the episode was cut off, as by a time limit
    metrics: Metrics = field(default_factory=dict)  # one number per world each
    worlds: Any = None  # whatever else the environment carries from step to step
    shared: Any = None  # in rlpipe's own tasks, the state that all worlds have in common
    info: Any = None  # an Info, which rlpipe fills in

    @property
    def done(self) -> jax.Array:
        """Whether the episode was terminated or truncated."""
        return self.terminated | self.truncated


class Env(Protocol):
    """Many worlds, stepped by pure JAX functions. This is all that an environment needs."""

    @property
    def num_envs(self) -> int:
        """The number of worlds."""

    @property
    def action_size(self) -> int:
        """The length of one world's action."""

    def reset(self, key: jax.Array) -> EnvState:
        """Start an episode in every world."""

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        """Apply actions of shape (num_envs, action_size), and reset the worlds that end."""


class Input(NamedTuple):
    """One term of an observation group. Its frames come oldest first."""

    name: str
    size: int
    frames: int


class Image(NamedTuple):
    """An input that is an image, row by row. Its values are from 0 to 1."""

    height: int
    width: int
    period: int  # the fewest steps between two changes, except those to or from all zeros


@dataclass(frozen=True)
class Spec:
    """The shapes and names of what a policy sees and does."""

    groups: Mapping[str, Sequence[Input]]
    action_names: Sequence[str]
    # The left-right mirror map of a group or of "action". Raises a UserError if there is none.
    mirror: Callable[[str], Signed] | None = None
    images: Mapping[str, Image] = field(default_factory=dict)  # by name; last in their groups

    def vectors(self, group: str) -> list[Input]:
        """A group's terms, without the images."""
        return [term for term in self.groups[group] if term.name not in self.images]

    def images_of(self, group: str) -> dict[str, Image]:
        """A group's images, in their order."""
        return {name: self.images[name] for name, *_ in self.groups[group] if name in self.images}

    @property
    def action_size(self) -> int:
        """The length of one world's action."""
        return len(self.action_names)

    @property
    def obs_sizes(self) -> dict[str, int]:
        """The length of each group."""
        return {
            group: sum(math.prod(term[1:]) for term in terms)
            for group, terms in self.groups.items()
        }


def split_images(obs: jax.Array, images: Mapping[str, Image]) -> tuple[jax.Array, Observations]:
    """Split a group (..., n) into its other terms and its images, each (..., pixels)."""
    sizes = [image.height * image.width for image in images.values()]
    rest, *parts = jnp.split(obs, obs.shape[-1] - np.cumsum(sizes[::-1], dtype=int)[::-1], axis=-1)
    return rest, dict(zip(images, parts, strict=True))


class Names(NamedTuple):
    """The names of an `Info`'s columns and of the metrics."""

    quantities: Sequence[str]  # the config keys of all that the guards check
    rewards: Sequence[str]
    causes: Sequence[str]
    metrics: Sequence[str]
    final_metrics: Sequence[str] = ()  # those that count only at the last step of an episode
    headline: str | None = None  # a logged key to show as progress, if there are no `metrics`
