"""`init_from` for PPO: another run's weights and normalisers, fitted to new observations."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.protocol import Input
from rlpipe.errors import UserError
from rlpipe.learn.ppo.algorithm import PPO
from rlpipe.learn.ppo.policy import ENCODER
from rlpipe.learn.ppo.samples import RETURNS
from rlpipe.learn.ppo.update import Learner
from rlpipe.trees import from_arrays, named, to_arrays


def warm_start(new: PPO, fresh: Learner, old: PPO, inherited: Learner) -> Learner:
    """Copy a parent's state. New inputs get zero weights, and dropped ones count as their mean."""
    for key, theirs, ours in (
        ("network.activation", old.network.activation, new.network.activation),
        ("ppo.normalize_obs", old.settings.normalize_obs, new.settings.normalize_obs),
        ("ppo.normalize_values", old.settings.normalize_values, new.settings.normalize_values),
    ):
        if theirs != ours:
            raise UserError(f"init_from: that run has {key}={theirs}. Give this one the same.")
    inherited = inherited.replace(params=inherited.params | {"actor": old.policy(inherited).actor})
    saved, arrays = to_arrays(inherited), to_arrays(fresh)
    sources = {
        role: _old_indices(old.spec.vectors(old.groups[role]), new.spec.vectors(group))
        for role, group in new.groups.items()
    }
    input_axes = _input_axes(new)
    columns = sources | {
        "actor": _old_indices(_actor_inputs(old, inherited), _actor_inputs(new, fresh))
    }
    for image in old.networks.images.keys() ^ new.networks.images.keys():
        prefix = f"params.actor.{ENCODER}{image}."  # a new image's encoder starts afresh
        saved = {name: array for name, array in saved.items() if not name.startswith(prefix)}
        saved |= {name: array for name, array in arrays.items() if name.startswith(prefix)}
    for name in [name for name in {**arrays, **saved} if name.startswith("params.")]:
        value = saved.get(name)
        if name in input_axes and value is not None:
            axis, role = input_axes[name], name.split(".")[1]
            source, places = columns[role], np.arange(len(columns[role]))
            then, now = ((*state.normalizers[role].emphasis, 1) for state in (inherited, fresh))
            ratios = np.take(then, source, mode="clip") / np.take(now, places, mode="clip")
            factors = np.float32((source >= 0) * ratios)
            others = [a for a in range(value.ndim) if a != axis]
            value = np.take(value, source, axis, mode="clip") * np.expand_dims(factors, others)
        if value is None or name not in arrays or value.shape != arrays[name].shape:
            raise UserError(
                f"init_from: the networks differ at {name.removeprefix('params.')}. That run has "
                f"{_describe(old)}; this one has {_describe(new)}. Set `network` to match."
            )
        arrays[name] = value
    for role, source in sources.items():
        for part in ("origin", "mean", "var", "count"):
            name = f"normalizers.{role}.{part}"
            arrays[name] = np.where(source >= 0, saved[name][..., source], arrays[name])
    arrays |= {
        n: saved[n] for n in arrays if n in saved and n.startswith(f"normalizers.{RETURNS}.")
    }
    state = from_arrays(fresh, arrays, "")
    return state if state.average is None else state.replace(average=state.params["actor"])


def _actor_inputs(algorithm: PPO, state: Learner) -> list[Input]:
    """The actor's input terms, with each image replaced by its encoder's features."""
    inputs, networks = algorithm.spec.vectors(algorithm.actor_group), algorithm.networks
    for name, image in networks.images.items():
        features = networks.encode(
            state.params["actor"], name, jnp.zeros(image.height * image.width)
        )
        inputs.append(Input(name, len(features), 1))
    return inputs


def _old_indices(old: Sequence[Input], new: Sequence[Input]) -> np.ndarray:
    """For each new input, its index among the old ones, or -1. History frames match by age."""
    sizes = {name: size for name, size, _ in old}
    for name, size, _ in new:
        if sizes.get(name, size) != size:
            raise UserError(
                f"init_from: the observation '{name}' had {sizes[name]} numbers and now has "
                f"{size}. Give the changed term another name, and it starts as a new one."
            )

    def inputs(terms: Sequence[Input]) -> list[tuple[str, int, int]]:
        return [
            (n, age, i)
            for n, size, frames in terms
            for age in reversed(range(frames))
            for i in range(size)
        ]

    places = {entry: place for place, entry in enumerate(inputs(old))}
    return np.array([places.get(entry, -1) for entry in inputs(new)])


def _input_axes(algorithm: PPO) -> dict[str, int]:
    """The input axis of each first-layer weight, found as the axis that grows with the input."""
    key = jax.random.key_data(jax.random.key(0))

    def shapes(more: int) -> dict[str, jax.ShapeDtypeStruct]:
        groups = (algorithm.spec.vectors(algorithm.groups[role]) for role in ("actor", "critic"))
        sizes = (sum(size * frames for _, size, frames in terms) for terms in groups)
        actor_obs, critic_obs = (jnp.zeros((1, size + more)) for size in sizes)
        params = jax.eval_shape(lambda: algorithm.networks.init(key, actor_obs, critic_obs, 1.0))
        return named(params, "params.")

    usual, grown = shapes(0), shapes(1)
    return {
        name: int(np.flatnonzero(np.subtract(grown[name].shape, leaf.shape))[0])
        for name, leaf in usual.items()
        if grown[name].shape != leaf.shape
    }


def _describe(algorithm: PPO) -> str:
    network = algorithm.network.model_dump(mode="json", by_alias=True)
    return ", ".join(
        f"{key} {value}"
        for key, value in network.items()
        if key.startswith(("actor", "critic")) and "group" not in key
    )
