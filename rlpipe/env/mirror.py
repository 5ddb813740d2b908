"""The left-right mirror image of observations and actions, as a signed permutation."""

import numpy as np

from rlpipe.env.env import Env
from rlpipe.env.terms import Bound
from rlpipe.errors import UserError
from rlpipe.robots.description import Agent

Signed = tuple[np.ndarray, np.ndarray]  # image = values[..., order] * sign
SIGNS = {"vector": [1, -1, 1], "axial": [-1, 1, -1], "planar": [1, -1, -1]}


def mirror_maps(env: Env) -> dict[str, Signed]:
    """For the actor's input, the critic's input and the action."""
    about = env.scene.robots[0].about
    if about.mirror is None:
        raise UserError(
            "ppo.symmetry needs a legged robot whose joints mirror each other in the default "
            "pose, and this one's do not. Set ppo.symmetry=false."
        )
    frames = {
        name: _of_term(term, env.sizes[name], about) for name, term in env.observations.items()
    }
    actor = [frames[n] for n, term in env.actor_terms.items() for _ in range(term.config.history)]
    return {"actor": _join(actor), "critic": _join(list(frames.values())), "action": _joints(about)}


def _joints(about: Agent) -> Signed:
    order, sign = np.array(about.mirror).T
    return order, sign


def _of_term(term: Bound, size: int, about: Agent) -> Signed:
    kind, order = term.config.mirror, np.arange(size)
    sign = np.array(SIGNS[kind]) if kind in SIGNS else np.full(size, -1 if kind == "negate" else 1)
    if kind == "joints":
        order, sign = _joints(about)
    elif kind == "feet":
        order = np.array([foot.mirror for foot in about.feet])
    elif kind == "scan":  # rows run from right to left, in a square
        side = round(size**0.5)
        order = np.arange(side * side).reshape(side, side)[::-1].ravel()
    if kind is None or not len(order) == len(sign) == size:
        raise UserError(
            f"{term.key}.mirror must say how its {size} numbers mirror, for ppo.symmetry: same, "
            "negate, vector, axial, planar, joints, feet or scan."
        )
    return order, sign


def _join(parts: list[Signed]) -> Signed:
    starts = np.cumsum([0, *(len(order) for order, _ in parts)])
    order = np.concatenate(
        [start + order for start, (order, _) in zip(starts, parts, strict=False)]
    )
    return order, np.concatenate([sign for _, sign in parts])
