"""SAC's networks, and their distributions: a squashed Gaussian, and a categorical of returns."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.learn.networks import ACTION, VALUE, Layers

LOG_STD = (-5.0, 1.0)  # its bounds, before the squashing
MAX_RETURN, SUPPORT = 4.0, 5.0  # rewards are scaled to the first; the atoms span ± the second


def make_actor(layers: Sequence[int], action_size: int, activation: str, init: str) -> Layers:
    """From observations (rows, n) to the parameters of `sample_action` (rows, 2 * actions)."""
    return Layers(layers, 2 * action_size, ACTION, activation, init, normalized=True)


def make_critic(layers: Sequence[int], atoms: int, activation: str, init: str) -> Layers:
    """From observations and actions (rows, n) to the logits of the returns (rows, atoms)."""
    return Layers(layers, atoms, VALUE, activation, init, normalized=True)


def mean_action(outputs: jax.Array) -> jax.Array:
    """The action without noise, in (-1, 1)."""
    return jnp.tanh(jnp.split(outputs, 2, axis=-1)[0])


def sample_action(outputs: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Draw actions in (-1, 1) from a tanh-squashed Gaussian. Also returns their log density."""
    return action_for(outputs, jax.random.normal(key, mean_action(outputs).shape))


def action_for(outputs: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The actions that standard normal `noise` (rows, actions) gives, and their log density."""
    mean, raw = jnp.split(outputs, 2, axis=-1)
    low, high = LOG_STD
    log_std = low + (high - low) * nn.sigmoid(raw + np.log(-low / high))  # at first, a std of 1
    drawn = mean + jnp.exp(log_std) * noise
    gaussian = -0.5 * (jnp.square(noise) + np.log(2 * np.pi)) - log_std
    log_slope = 2 * (np.log(2) - drawn - nn.softplus(-2 * drawn))  # of tanh, without cancellation
    return jnp.tanh(drawn), (gaussian - log_slope).sum(axis=-1)


def atoms_of(distribution: jax.Array) -> np.ndarray:
    """The returns that the last axis of a distribution stands for."""
    return np.linspace(-SUPPORT, SUPPORT, distribution.shape[-1], dtype=np.float32)


def expected(logits: jax.Array) -> jax.Array:
    """The mean return of each distribution (..., atoms)."""
    return (nn.softmax(logits) * atoms_of(logits)).sum(axis=-1)


def project(probabilities: jax.Array, returns: jax.Array) -> jax.Array:
    """Share the probability of each return between its two nearest atoms, as in C51.

    Both arguments and the result are (rows, atoms).
    """
    atoms = atoms_of(probabilities)
    distance = jnp.abs(jnp.clip(returns, -SUPPORT, SUPPORT)[..., None] - atoms)
    shares = jnp.maximum(1 - distance / (atoms[1] - atoms[0]), 0)
    return (probabilities[..., None] * shares).sum(axis=-2)
