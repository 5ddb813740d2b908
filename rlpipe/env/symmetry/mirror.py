"""The left-right mirror image of observations and actions, as a signed permutation."""

import numpy as np

from rlpipe.env.protocol import Signed
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.terms import Bound
from rlpipe.errors import UserError
from rlpipe.robots.description import Agent

SIGNS = {"vector": [1, -1, 1], "axial": [-1, 1, -1], "planar": [1, -1, -1]}


def mirror_map(task: BoundTask, group: str) -> Signed:
    """The mirror map of an observation group, or of "action"."""
    info = task.scene.robots[0].info
    if info.mirror is None or task.action_names != info.joints:
        raise UserError(
            "mirror images need a legged robot with one action per joint, whose joints mirror each "
            "other in the default pose, and this one is not"
        )
    if group == "action":
        return _joints(info)
    terms = task.groups[group]
    return _join(
        [
            mirror_of_term(terms[n], size, task)
            for n, size, frames in task.inputs[group]
            for _ in range(frames)
        ]
    )


def _joints(info: Agent) -> Signed:
    order, sign = np.array(info.mirror).T
    return order, sign


def mirror_of_term(term: Bound, size: int, task: BoundTask) -> Signed:
    """The mirror map of one observation or command of `size` numbers, as its `mirror` says."""
    kind, order, info = term.config.mirror, np.arange(size), task.scene.robots[0].info
    if kind == "commands" and size == task.command_size and term not in task.commands.values():
        parts = task.command_columns().items()
        return _join(
            [mirror_of_term(task.commands[n], at.stop - at.start, task) for n, at in parts]
        )
    if kind == "gait":  # the sine and cosine of the gait's clock
        if info.mirror_shift is None:
            raise UserError("robot.gait is not its own mirror image")
        kind = "negate" if info.mirror_shift else "same"
    signs = kind if isinstance(kind, list) else SIGNS.get(kind)
    sign = np.array(signs) if signs else np.full(size, -1 if kind == "negate" else 1)
    if kind == "joints":
        order, sign = _joints(info)
    elif kind == "feet":
        each = size // len(info.feet)
        order = np.add.outer([each * foot.mirror for foot in info.feet], np.arange(each)).ravel()
    elif kind == "scan":  # rows run from right to left, in a square
        side = round(size**0.5)
        order = np.arange(side * side).reshape(side, side)[::-1].ravel()
    if kind in (None, "commands") or not len(order) == len(sign) == size:
        raise UserError(
            f"{term.key}.mirror must say how its {size} numbers mirror: same, "
            "negate, vector, axial, planar, joints, feet, scan, or a list of signs"
        )
    return order, sign


def _join(parts: list[Signed]) -> Signed:
    starts = np.cumsum([0, *(len(order) for order, _ in parts)])
    order = np.concatenate(
        [start + order for start, (order, _) in zip(starts, parts, strict=False)]
    )
    return order, np.concatenate([sign for _, sign in parts])
