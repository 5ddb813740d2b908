"""Kinds of ground, as a user would write them."""

import numpy as np

from rlpipe.scene.terrain.tiles import Box, Tile


def kerb(patch, max_step, width=1.0):
    half = patch.side / 2
    top = patch.graded(max_step)
    return Tile(boxes=[Box(-half, half, -half, half, 0), Box(1, 1 + width, -half, half, top)])


def broken(patch, how):
    return {
        "empty": lambda: Tile(),
        "shape": lambda: Tile(np.zeros((3, 3))),
        "holed": lambda: Tile(np.full((len(patch.axis),) * 2, np.nan)),
        "wide": lambda: Tile(boxes=[Box(-9, 9, 0, 1, 0)]),
        "raises": lambda: 1 / 0,
    }[how]()
