"""play.py for task=navigate."""

from typing import Any

import numpy as np

from rlpipe.export.play.walking import Legged

GOAL_M = 0.3  # an episode succeeds within this distance of the goal


class Navigator(Legged):
    """A robot that walks to a goal among pillars."""

    episodes = 16

    def begin(self) -> None:
        """Scatter the pillars, and draw a goal that is clear of them."""
        bodies = map(self.model.body, np.flatnonzero(self.model.body_mocapid >= 0))
        names = [body.name for body in bodies if body.name.startswith("pillar")]
        self.pillars = [self.model.body(name).mocapid[0] for name in names]
        self.radii = np.array([self.model.geom(name).size[0] for name in names])
        places = self.rng.uniform([1, -1.5], [6, 1.5], (len(names), 2))
        self.data.mocap_pos[self.pillars, :2] = places
        low, high = np.transpose([*self.info["command_ranges"]["goal"].values()])
        far, angle = self.rng.uniform(low, high, (8, 2)).T
        goals = np.column_stack([far * np.cos(angle), far * np.sin(angle)])
        room = (np.linalg.norm(goals[:, None] - places, axis=2) - self.radii).min(axis=1)
        self.commands["goal"] = goals[np.argmax(np.minimum(room, 0.5))]

    def goal_offset(self) -> np.ndarray:
        """The offset from the base to the goal, in m ahead and to the left."""
        return self.heading() @ (self.commands["goal"] - self.base.xpos[:2])

    def pillar_scan(self, rays: int, reach: float) -> np.ndarray:
        """A planar lidar's distances in m, anticlockwise from ahead."""
        local = (self.data.mocap_pos[self.pillars, :2] - self.base.xpos[:2]) @ self.heading().T
        angles = 2 * np.pi * np.arange(rays) / rays
        along = np.column_stack([np.cos(angles), np.sin(angles)]) @ local.T
        half_chord = self.radii**2 - (np.sum(local**2, axis=1) - along**2)  # squared
        hits = along - np.sqrt(np.maximum(half_chord, 0))
        return np.clip(np.where((half_chord > 0) & (along > 0), hits, reach).min(axis=1), 0, reach)

    def steer(self, element: int, direction: int) -> bool:
        """Move the goal by half a metre in x or y."""
        self.commands["goal"][element : element + 1] += direction / 2
        return element < 2

    def marker(self) -> np.ndarray:
        """The goal's position."""
        return np.append(self.commands["goal"], 0.05)

    def is_over(self) -> bool:
        """Whether the robot has arrived or fallen, or 20 s have passed."""
        return self.outcome()["success"] or self.has_fallen() or self.steps * self.dt >= 20

    def measure(self) -> dict[str, Any]:
        """The robot's speed in m/s."""
        return {"speed": np.linalg.norm(self.base_lin_vel()[:2])}

    def outcome(self) -> dict[str, Any]:
        """Whether the robot is at the goal."""
        return {"success": bool(np.linalg.norm(self.goal_offset()) < GOAL_M)}
