"""`init_from`: another run's weights and normaliser, under a config with other observations."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rlpipe.errors import UserError
from rlpipe.ppo.update import Learner
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.training.iteration import Trainer
from rlpipe.training.snapshot import from_arrays, interface, learner_shapes, to_arrays

Terms = Sequence[tuple[str, int, int]]  # name, size of a frame, frames


def warm_start(
    trainer: Trainer, fresh: Learner, parent: Checkpoint, say: Callable[[str], None]
) -> Learner:
    old, new = parent.notes["interface"], interface(trainer.config, trainer.arena.env)
    if old["joints"] != new["joints"]:
        raise UserError(
            f"init_from: that policy moves the joints {', '.join(old['joints'])}, and this one "
            f"moves {', '.join(new['joints'])}. Use the same robot, or set robot.joints."
        )
    saved, arrays = parent.arrays(), to_arrays(jax.device_get(fresh), "learner.")
    sources = {role: _sources(old[role], new[role]) for role in ("actor", "critic")}
    input_axes = _input_axes(trainer, new)
    weights = [name for name in {**arrays, **saved} if name.startswith("learner.params.")]
    for name in weights:
        value = saved.get(name)
        if name in input_axes and value is not None:
            axis, source = input_axes[name], sources[name.split(".")[2]]
            known = np.expand_dims(source >= 0, [a for a in range(value.ndim) if a != axis])
            value = np.take(value, source, axis, mode="clip") * known  # new inputs weigh nothing
        if value is None or name not in arrays or value.shape != arrays[name].shape:
            raise UserError(
                f"init_from: the networks differ at {name.removeprefix('learner.params.')}. That "
                f"run has {_describe(old['network'])}; this one has {_describe(new['network'])}. "
                "Set `network` to match."
            )
        arrays[name] = value
    for role, source in sources.items():
        for part in ("origin", "mean", "var", "count"):
            name = f"learner.normalizers.{role}.{part}"
            arrays[name] = np.where(source >= 0, saved[name][..., source], arrays[name])
    say(f"Starting from step {parent.step:,} of {trainer.config.init_from}.{_news(old, new)}")
    return from_arrays(fresh, arrays, "learner.")


def _news(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """A sentence on the inputs that were added, and one on those dropped, for each network."""
    text, told = "", set[tuple[str, str]]()
    for role in ("actor", "critic"):
        before, after = (
            {name: frames for name, _, frames in inputs[role]} for inputs in (old, new)
        )
        for change, effect, more, fewer in (
            ("added", "with no influence yet", after, before),
            ("dropped", "as if at their mean", before, after),
        ):
            names = [
                f"{name} ({frames - fewer[name]} past frames)" if name in fewer else name
                for name, frames in more.items()
                if frames > fewer.get(name, 0) and (change, name) not in told
            ]
            told |= {(change, name) for name in names}
            if names:
                text += f" {role.capitalize()} inputs {change}, {effect}: {', '.join(names)}."
        text = text or " The actor's inputs are the same."
    return text


def _sources(old: Terms, new: Terms) -> np.ndarray:
    """For each new input, its place among the old ones, or -1. Frames match by their age."""
    sizes = {name: size for name, size, _ in old}
    for name, size, _ in new:
        if sizes.get(name, size) != size:
            raise UserError(
                f"init_from: the observation '{name}' had {sizes[name]} numbers and now has "
                f"{size}. Give the changed term another name, and it starts as a new one."
            )

    def inputs(terms: Terms) -> list[tuple[str, int, int]]:
        return [
            (n, age, i)
            for n, size, frames in terms
            for age in reversed(range(frames))
            for i in range(size)
        ]

    places = {entry: place for place, entry in enumerate(inputs(old))}
    return np.array([places.get(entry, -1) for entry in inputs(new)])


def _input_axes(trainer: Trainer, inputs: Mapping[str, Any]) -> dict[str, int]:
    """The weights that face the observations are those that grow with them, in any network."""
    wider = {role: [*inputs[role], ("probe", 1, 1)] for role in ("actor", "critic")}
    usual, grown = (
        to_arrays(learner_shapes(trainer.config, trainer.networks, terms).params, "learner.params.")
        for terms in (inputs, wider)
    )
    return {
        name: int(np.flatnonzero(np.subtract(grown[name].shape, leaf.shape))[0])
        for name, leaf in usual.items()
        if grown[name].shape != leaf.shape
    }


def _describe(network: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {value}" for key, value in network.items())
