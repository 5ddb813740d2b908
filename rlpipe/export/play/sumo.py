"""play.py for task=sumo."""

from typing import Any

import numpy as np

from rlpipe.export.play.loop import Player

BOUT_S = 10  # in this time, the ring shrinks to nothing


class Wrestler(Player):
    """The first of two wrestlers. The second charges at it."""

    episodes = 50

    def begin(self) -> None:
        """Put the two on opposite sides of the ring."""
        rival = self.info["opponent"]
        self.rival = [self.model.joint(name).qposadr[0] for name in rival["joints"]]
        self.rival_motors = [self.model.actuator(name).id for name in rival["actuators"]]
        angle = self.rng.uniform(0, 2 * np.pi)
        self.data.qpos[self.angles] = place = 0.6 * np.array([np.cos(angle), np.sin(angle)])
        self.data.qpos[self.rival] = self.rng.uniform(-0.15, 0.15, 2) - place

    def simulate(self) -> None:
        """Let the rival charge, or brake before the edge, and advance the physics."""
        place, speed = self.data.qpos[self.rival], self.data.qvel[self.rival]
        heading_out = np.linalg.norm(place + 0.3 * speed) > self.ring()
        way = -place if heading_out else self.data.qpos[self.angles] - place
        self.data.ctrl[self.rival_motors] = way / (np.abs(way).max() + 1e-6)
        super().simulate()

    def ring(self) -> float:
        """The ring's current radius, in m."""
        return self.model.geom("ring").size[0] * (1 - self.steps * self.dt / BOUT_S)

    def own_motion(self) -> np.ndarray:
        """The wrestler's position, velocity and distance from the centre, and the ring's radius."""
        place = self.data.qpos[self.angles]
        return np.hstack([place, self.joint_vel(), np.linalg.norm(place), self.ring()])

    def rival_motion(self) -> np.ndarray:
        """The rival's relative position and velocity, and its distance from the centre."""
        place, speed = self.data.qpos[self.rival], self.data.qvel[self.rival]
        relative = place - self.data.qpos[self.angles], speed - self.joint_vel()
        return np.hstack([*relative, np.linalg.norm(place)])

    def is_over(self) -> bool:
        """Whether one of the two is outside the ring."""
        return bool(max(self._distances()) > self.ring()) or super().is_over()

    def outcome(self) -> dict[str, Any]:
        """Whether the rival is outside the ring, and further out than this wrestler."""
        own, other = self._distances()
        return {"won": other > max(own, self.ring())}

    def _distances(self) -> np.ndarray:
        return np.linalg.norm(self.data.qpos[[self.angles, self.rival]], axis=1)
