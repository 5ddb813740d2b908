"""A Gaussian policy and its critic: the networks, and the weights that go with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from rlpipe.config.schema import OWN_NETWORKS, Network
from rlpipe.config.targets import describe, import_target
from rlpipe.env.protocol import Image, split_images
from rlpipe.env.terms import blaming
from rlpipe.errors import UserError
from rlpipe.learn.frames import Frames
from rlpipe.learn.normalizer import Normalizer

Params = dict[str, Any]  # "actor", "critic" and "log_std"
ENCODER = "encoder_"  # followed by an image's name, the key of its encoder in the actor's weights


class Policy(struct.PyTreeNode):
    """The weights and the observation normaliser that are needed to act."""

    actor: Any
    log_std: jax.Array
    normalizer: Normalizer


@dataclass(frozen=True)
class Networks:
    """The actor and the critic, as Flax modules. Weights are passed to each method."""

    actor: Any
    critic: Any
    precision: str = "highest"  # of the networks' matrix products, and of nothing else
    encoder: Any = None  # one module for all `images`; the actor holds its weights for each
    images: Mapping[str, Image] = field(default_factory=dict)

    @property
    def needs_sequences(self) -> bool:
        """Whether a minibatch takes whole worlds: for a carry, or to encode each frame once."""
        return bool(self.carry_size or self.images)

    @property
    def carry_size(self) -> int:
        """The size of the actor's recurrent state; zero for a feed-forward actor."""
        return getattr(self.actor, "carry_size", 0)

    def init(
        self, key: jax.Array, actor_obs: jax.Array, critic_obs: jax.Array, std: float
    ) -> Params:
        """Initialise the weights of both networks, and the log of the action std.

        `actor_obs` is without the images.
        """
        actor_key, critic_key = jax.random.split(key)
        encoders = {}
        for number, (name, image) in enumerate(self.images.items()):
            blank = jnp.zeros((len(actor_obs), image.height, image.width))
            features, own = self.encoder.init_with_output(jax.random.fold_in(key, number), blank)
            if features.shape[:-1] != blank.shape[:1]:
                raise UserError(f"network.encoder must give (rows, n), not {features.shape}.")
            encoders[ENCODER + name], actor_obs = own["params"], jnp.hstack([actor_obs, features])
        carry = jnp.zeros((len(actor_obs), self.carry_size))
        (_, mean), actor = self.actor.init_with_output(actor_key, carry, actor_obs)
        value, critic = self.critic.init_with_output(critic_key, critic_obs)
        if value.size != len(critic_obs):
            raise UserError(f"network.critic must give one value per row, not shape {value.shape}.")
        return {
            "actor": actor["params"] | encoders,
            "critic": critic["params"],
            "log_std": jnp.full(mean.shape[-1], jnp.log(std), jnp.float32),
        }

    def act(self, policy: Policy, carry: jax.Array, raw_obs: jax.Array) -> Any:
        """Return the next carry and the mean action, for raw observations (rows, n)."""
        vector, images = split_images(raw_obs, self.images)
        features = [self.encode(policy.actor, name, image) for name, image in images.items()]
        obs = jnp.concatenate([policy.normalizer(vector), *features], axis=-1)
        return self._apply(self.actor, policy.actor, carry, obs)

    def encode(self, actor: Any, name: str, images: jax.Array) -> jax.Array:
        """The features (..., n) of images (..., pixels)."""
        rows = images.reshape(-1, *self.images[name][:2])
        features = self._apply(self.encoder, actor[ENCODER + name], rows)
        return features.reshape(*images.shape[:-1], -1)

    def with_features(self, actor: Any, obs: jax.Array, frames: Mapping[str, Frames]) -> jax.Array:
        """The actor's input [time, row, n]: normalised observations, then each image's features."""
        parts = [obs]
        for name in self.images:
            images = frames[name].images
            blank = self.encode(actor, name, jnp.zeros(images.shape[-1]))
            features = self.encode(actor, name, images.swapaxes(0, 1)).swapaxes(0, 1)
            parts.append(frames[name].by_step(features, blank))
        return jnp.concatenate(parts, axis=-1)

    def unroll(self, actor: Any, carry: jax.Array, obs: jax.Array, done: jax.Array) -> Any:
        """Carries and mean actions of sequences [time, row]. The carry is zeroed after `done`."""
        if hasattr(self.actor, "unroll"):
            return self._apply(self.actor, actor, carry, obs, done, method="unroll")

        def step(carry: jax.Array, inputs: Any) -> tuple[jax.Array, Any]:
            carry, mean = self._apply(self.actor, actor, carry, inputs[0])
            return jnp.where(inputs[1][:, None], 0, carry), (carry, mean)

        if not self.carry_size:
            rows = obs.swapaxes(0, 1).reshape(-1, obs.shape[-1])
            _, mean = self._apply(self.actor, actor, jnp.zeros((len(rows), 0)), rows)
            return obs[..., :0], mean.reshape(*obs.shape[1::-1], -1).swapaxes(0, 1)
        return jax.lax.scan(step, carry, (obs, done))[1]

    def value(self, critic: Any, obs: jax.Array) -> jax.Array:
        """Values [time, row] of normalised observations [time, row, feature]."""
        steps, rows, features = obs.shape
        # Rows go first when flattening, so that they stay on their devices.
        values = self._apply(self.critic, critic, obs.swapaxes(0, 1).reshape(-1, features))
        return values.reshape(rows, steps).T

    def _apply(self, module: Any, params: Any, *inputs: jax.Array, **options: Any) -> Any:
        with jax.default_matmul_precision(self.precision):
            return module.apply({"params": params}, *inputs, **options)


def make_networks(
    config: Network, action_size: int, precision: str, images: Mapping[str, Image]
) -> Networks:
    """Build the modules that `network` names. Built-in ones get its activation and init."""

    def module(role: str, **sizes: Any) -> Any:
        term, layers = getattr(config, role), tuple(getattr(config, f"{role}_layers"))
        style = {"activation": config.activation, "weight_init": config.init}
        params = (style if term.target.startswith(OWN_NETWORKS) else {}) | term.params
        try:
            return import_target(f"network.{role}", term.target, term.source)(
                layers=layers, **sizes, **params
            )
        except TypeError as error:
            raise UserError(
                f"network.{role}: {describe(error)}\nIt must be a Flax module with the attributes "
                f"{' and '.join([*sizes, 'layers'])}."
            ) from None

    encoder = None
    if images:
        term = config.encoder
        with blaming("network.encoder"):
            encoder = import_target("network.encoder", term.target, term.source)(**term.params)
    actor, critic = module("actor", action_size=action_size), module("critic")
    return Networks(actor, critic, precision, encoder, images)


def log_prob(action: jax.Array, mean: jax.Array, log_std: jax.Array) -> jax.Array:
    """The log density of actions under a diagonal Gaussian, summed over the last axis."""
    standard = (action - mean) * jnp.exp(-log_std)
    return -jnp.sum(jnp.square(standard) / 2 + log_std + jnp.log(2 * jnp.pi) / 2, axis=-1)


def entropy(log_std: jax.Array) -> jax.Array:
    """The entropy of a diagonal Gaussian."""
    return jnp.sum(log_std + jnp.log(2 * jnp.pi * jnp.e) / 2)


def kl_divergence(
    old_mean: jax.Array, old_log_std: jax.Array, mean: jax.Array, log_std: jax.Array
) -> jax.Array:
    """KL(old || new) between two diagonal Gaussians, summed over the last axis."""
    spread = jnp.exp(2 * (old_log_std - log_std)) + jnp.square(
        (old_mean - mean) * jnp.exp(-log_std)
    )
    return jnp.sum(log_std - old_log_std + (spread - 1) / 2, axis=-1)
