"""A training state as named arrays, and the way back. The names are the checkpoint's format."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.schema import Config, Network
from rlpipe.env.env import Env
from rlpipe.errors import UserError
from rlpipe.ppo.policy import Networks, Policy
from rlpipe.ppo.update import Learner, new_learner
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.training.assemble import make_networks
from rlpipe.training.iteration import TrainState

Arrays = Mapping[str, np.ndarray]


def to_arrays(tree: Any, prefix: str = "") -> dict[str, Any]:
    return {
        prefix + jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def misfits(shapes: Any, arrays: Arrays, prefix: str) -> list[str]:
    """What differs between a tree and the arrays whose names start with `prefix`."""
    wanted = {name: leaf.shape for name, leaf in to_arrays(shapes, prefix).items() if leaf.size}
    saved = {name: array.shape for name, array in arrays.items() if name.startswith(prefix)}
    return [
        f"{name} was {saved.get(name, 'absent')} and is now {wanted.get(name, 'absent')}"
        for name in {**wanted, **saved}
        if wanted.get(name) != saved.get(name)
    ]


def from_arrays(shapes: Any, arrays: Arrays, prefix: str) -> Any:
    leaves = [
        np.asarray(arrays[name] if leaf.size else np.zeros(leaf.shape), leaf.dtype)
        for name, leaf in to_arrays(shapes, prefix).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def interface(config: Config, env: Env) -> dict[str, Any]:
    """What a checkpoint's weights mean, so that it can be used without its run."""
    return {
        "network": config.network.model_dump(mode="json", by_alias=True),
        "actor": [[n, env.sizes[n], term.config.history] for n, term in env.actor_terms.items()],
        "critic": [[name, size, 1] for name, size in env.sizes.items()],
        "joints": env.scene.robots[0].joints,
    }


def learner_shapes(config: Config, networks: Networks, inputs: Mapping[str, Any]) -> Learner:
    widths = [
        sum(size * frames for _, size, frames in inputs[role]) for role in ("actor", "critic")
    ]

    def build() -> Learner:
        actor_obs, critic_obs = (jnp.zeros((1, width)) for width in widths)
        return new_learner(jnp.zeros(2, jnp.uint32), actor_obs, critic_obs, networks, config.ppo)

    return jax.eval_shape(build)


def load_learner(checkpoint: Checkpoint, config: Config) -> tuple[Networks, Learner]:
    """With the network that the checkpoint itself names."""
    inputs = checkpoint.notes["interface"]
    config = config.model_copy(update={"network": Network.model_validate(inputs["network"])})
    networks = make_networks(config, len(inputs["joints"]))
    shapes, arrays = learner_shapes(config, networks, inputs), checkpoint.arrays()
    if found := misfits(shapes, arrays, "learner."):
        raise UserError(
            f"{config.network.actor.target} no longer fits {checkpoint.path}: {found[0]}. "
            "Go back to the module's code as it was."
        )
    return networks, from_arrays(shapes, arrays, "learner.")


def load_policy(checkpoint: Checkpoint, config: Config, env: Env) -> tuple[Networks, Policy]:
    saved, now = checkpoint.notes["interface"], interface(config, env)
    if saved["actor"] != now["actor"] or len(saved["joints"]) != len(now["joints"]):
        raise UserError(
            f"The policy in {checkpoint.path} sees {_listing(saved)}, but this config gives it "
            f"{_listing(now)}. Use the same actor terms and robot."
        )
    networks, learner = load_learner(checkpoint, config)
    return networks, learner.policy


def load_rival(path: Path, config: Config, env: Env) -> tuple[Networks, Policy] | None:
    opponent = config.task.opponent
    if opponent is None or opponent.kind != "run":
        return None
    return load_policy(Checkpoint.verified(path), config, env)


def restore(
    shapes: TrainState,
    arrays: Arrays,
    fresh: Callable[[], TrainState],
    say: Callable[[str], None],
    new_worlds: bool,
) -> TrainState:
    """After an accepted change of config, the parts that no longer fit start afresh."""
    if found := misfits(shapes.learner, arrays, "learner."):
        raise UserError(
            f"The saved networks do not fit this config: {found[0]}. The run is unchanged. To "
            "carry its policy over to other observations, start a new run with init_from."
        )
    parts = {}
    for name in ("actors", "steps", "levels", "league"):
        part, prefix = getattr(shapes.experience, name), f"experience.{name}"
        prefix += "" if name == "steps" else "."
        if misfits(part, arrays, prefix) or (name == "actors" and new_worlds):
            say(f"After the change of config, the {name.replace('actors', 'worlds')} start afresh.")
            parts[name] = getattr(fresh().experience, name)
        else:
            parts[name] = from_arrays(part, arrays, prefix)
    learner = from_arrays(shapes.learner, arrays, "learner.")
    return TrainState(learner, shapes.experience.replace(**parts))


def _listing(inputs: Mapping[str, Any]) -> str:
    terms = ", ".join(f"{name} ({size * frames})" for name, size, frames in inputs["actor"])
    return f"{terms} for {len(inputs['joints'])} joints"
