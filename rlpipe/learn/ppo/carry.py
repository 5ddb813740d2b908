"""A check that a recurrent actor's carry (hidden state) is the same in rollout and update."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.learn.hooks import Defect
from rlpipe.learn.ppo.policy import Networks, Policy
from rlpipe.learn.ppo.samples import Steps


class Mismatch(NamedTuple):
    """The first place where the update's recomputation differs from the rollout."""

    what: str  # "carry" or "action"
    time: int
    row: int
    element: int
    acting: float
    learning: float
    after_reset: bool


def tolerance(matmul_precision: str) -> float:
    """The relative difference that rounding can explain at a precision."""
    return 1e-3 if matmul_precision == "highest" else 0.05


def recompute(
    networks: Networks, minibatches: int, policy: Policy, rollout: Steps
) -> dict[str, tuple[jax.Array, jax.Array]]:
    """Each step's carry and mean action, as pairs of the rollout's value and the update's.

    The rows are split into minibatches, which exposes a network that mixes its rows.
    """
    done = rollout.done

    def unroll(carry: jax.Array, obs: jax.Array, done: jax.Array) -> tuple[jax.Array, jax.Array]:
        return networks.unroll(policy.actor, carry[0], obs, done)

    obs = networks.with_features(policy.actor, policy.normalizer(rollout.actor_obs), rollout.frames)
    inputs = (rollout.carry, obs, done)
    split = [values.reshape(len(done), -1, minibatches, *values.shape[2:]) for values in inputs]
    results = jax.vmap(unroll, in_axes=2, out_axes=2)(*split)
    carries, means = (values.reshape(*done.shape, -1) for values in results)
    carries = jnp.where(done[..., None], 0, carries)
    acting = jnp.concatenate([rollout.carry[1:], carries[-1:]])
    means = jnp.where(rollout.valid[..., None], means, rollout.mean)
    return {"carry": (acting, carries), "action": (rollout.mean, means)}


def first_mismatch(
    pairs: dict[str, tuple[np.ndarray, np.ndarray]], done: np.ndarray, limit: float
) -> Mismatch | None:
    """The earliest difference beyond `limit` in the result of `recompute`, if any."""
    found = []
    for what, (acting, learning) in pairs.items():
        places = np.argwhere(np.abs(acting - learning) > limit * (1 + np.abs(acting)))
        if len(places):
            time, row, element = place = tuple(map(int, places[0]))
            values = float(acting[place]), float(learning[place])
            found.append(
                Mismatch(what, time, row, element, *values, bool(time and done[time - 1, row]))
            )
    return min(found, key=lambda mismatch: mismatch.time, default=None)


def as_defect(found: Mismatch, actor: str) -> Defect:
    """Describe a mismatch for the user. `actor` is the actor's `_target_`."""
    source = f"{actor}: {found.what}[{found.element}]"
    summary = (
        f"{source} differs first at step {found.time} of the rollout, in world {found.row}"
        f"{', right after a reset' if found.after_reset else ''}: {found.acting:.6g} when "
        f"acting, {found.learning:.6g} when learning."
    )
    advice = (
        "PPO would learn from actions that the policy never took. The module's `unroll` must "
        "match its `__call__` step for step and zero the carry after `done`, and neither may "
        "mix rows. Without an `unroll`, rlpipe makes a correct one from `__call__`."
    )
    return Defect(source, summary, advice, found._asdict())
