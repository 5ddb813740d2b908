"""play.py for task=reach."""

from typing import Any

import numpy as np

from rlpipe.export.play.loop import Player


class Reacher(Player):
    """An arm whose tool follows a point."""

    def draw(self, name: str) -> None:
        """Draw a point that the tool can reach."""
        self.commands[name] = self.reachable(self.info["command_terms"][name].get("spread", 0.6))

    def target_offset(self) -> np.ndarray:
        """The offset from the tool to the target in m, world frame."""
        return self.commands["target"] - self.tool_pos()

    def marker(self) -> np.ndarray:
        """The target's position."""
        return self.commands["target"]

    def measure(self) -> dict[str, Any]:
        """The tool's distance from the target, in m."""
        return {"distance": np.linalg.norm(self.target_offset())}
