"""play.py for task=cartpole."""

from typing import Any

import numpy as np

from rlpipe.export.play.loop import Player


class Cartpole(Player):
    """A cart that swings its pole up and balances it."""

    def position(self) -> np.ndarray:
        """The cart's position in m, and the sine and cosine of the pole's angle."""
        cart, angle = self.data.qpos
        return np.array([cart, np.sin(angle), np.cos(angle)])

    def velocity(self) -> np.ndarray:
        """The cart's velocity in m/s, and the pole's in rad/s."""
        return self.data.qvel

    def measure(self) -> dict[str, Any]:
        """The mean absolute action, and whether the pole is within 0.2 rad of upright."""
        return super().measure() | {"balanced": np.cos(self.data.qpos[1]) > np.cos(0.2)}
