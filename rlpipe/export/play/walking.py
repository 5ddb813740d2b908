"""play.py for legged robots."""

from typing import Any

import mujoco
import numpy as np

from rlpipe.export.play.loop import Player


class Legged(Player):
    """A legged robot, with the inputs of walking on any ground."""

    def heading(self) -> np.ndarray:
        """(2, 2): the level directions ahead and to the left."""
        x, y = self.base.xmat[[0, 3]] / np.hypot(*self.base.xmat[[0, 3]])
        return np.array([[x, y], [-y, x]])

    def has_fallen(self) -> bool:
        """Whether the base is tilted by over 60 degrees, or lies on the ground."""
        low = self.base.xpos[2] - self.ground([self.base.xpos[:2]])[0] < self.info["height"] / 4
        return bool(self.base.xmat[8] < 0.5 or low)

    def ground(self, points: Any) -> np.ndarray:
        """The height of what is fixed to the world under each of the points (n, 2)."""
        model, shown = self.model, self.model.geom_group.copy()
        model.geom_group[:] = model.body_weldid[model.geom_bodyid] > 0  # rays choose by group
        fixed, down, top = (
            np.uint8(np.arange(6) == 0),
            np.array([0.0, 0, -1]),
            self.base.xpos[2] + 3,
        )
        ways = [
            mujoco.mj_ray(model, self.data, [*xy, top], down, fixed, 1, -1, None) for xy in points
        ]
        model.geom_group[:] = shown
        return np.where(np.array(ways) < 0, 0, top - np.array(ways))

    def gait_phase(self) -> np.ndarray:
        """The sine and cosine of the gait's clock."""
        angle = 2 * np.pi * self.steps * self.dt / self.info["gait_period"]
        return np.array([np.sin(angle), np.cos(angle)])

    def height_scan(self, points: int, spacing: float) -> np.ndarray:
        """The ground's height on a square grid, relative to where the feet would stand."""
        offsets = (np.arange(points) - (points - 1) / 2) * spacing
        grid = self.base.xpos[:2] + [[x, y] for y in offsets for x in offsets] @ self.heading()
        return np.clip(self.ground(grid) - self.base.xpos[2] + self.info["height"], -1, 1)

    def foot_scan(self, points: list[list[float]]) -> np.ndarray:
        """The ground's height at points ahead of and outside each sole, relative to that sole."""
        rows, feet = [], (self.info[key] for key in ("feet", "soles", "sides"))
        for name, spheres, side in zip(*feet, strict=True):
            soles = np.array([self.point(name, xyz) - [0, 0, radius] for *xyz, radius in spheres])
            sole = soles[np.argmin(soles[:, 2] - self.ground(soles[:, :2]))]
            around = sole[:2] + np.multiply(points, [1, side]) @ self.heading()
            rows.append(self.ground(around) - sole[2])
        return np.clip(rows, -1, 1)


class Walker(Legged):
    """A robot that follows a velocity, and perhaps a gait, a height or a target for its arm."""

    steered = "velocity"

    def begin(self) -> None:
        """Draw the commands, and start the clock of a commanded gait."""
        super().begin()
        self.cycles = 0.0

    def draw(self, name: str) -> None:
        """Draw a command. A gait is (across, along, step rate), and a tool's target a point."""
        term = self.info["command_terms"][name]
        if term["function"].endswith(".GaitCommand"):
            gait = self.info["gaits"][self.rng.choice(term["gaits"])]
            self.commands[name] = np.array([*gait, self.rng.uniform(*term["rate"])])
        elif term["function"].endswith(".tool_command"):
            home = self.model.key("home").qpos[
                self.model.jnt_qposadr[self.model.body_jntadr[self.base.id]] :
            ]
            self.commands[name] = (
                self.reachable(term["spread"]) - home[:3] + [0, 0, self.info["height"]]
            )
        else:
            super().draw(name)

    def simulate(self) -> None:
        """Advance the physics, and the clock of a commanded gait."""
        super().simulate()
        if "gaits" in self.info:
            self.cycles += self.dt * self.commands["gait"][2] / self.info["gait_period"]

    def foot_phases(self) -> np.ndarray:
        """The sine and cosine of each foot's phase in a commanded gait."""
        (across, along, _), sides = self.commands["gait"], np.array(self.info["sides"])
        angles = (
            2 * np.pi * (self.cycles + across * sides / 2 + along * np.array(self.info["ranks"]))
        )
        return np.column_stack([np.sin(angles), np.cos(angles)])

    def tool_offset(self) -> np.ndarray:
        """The way from the tool to its target, in the base's frame."""
        return (self.marker() - self.tool_pos()) @ self.base.xmat.reshape(3, 3)

    def marker(self) -> Any:
        """The tool's target, if there is one, in the world frame."""
        if (target := self.commands.get("tool")) is None:
            return None
        level = self.base.xpos[:2] + target[:2] @ self.heading()
        return np.append(level, self.ground([self.base.xpos[:2]])[0] + target[2])

    def is_over(self) -> bool:
        """Whether time is up, or the robot has fallen."""
        return super().is_over() or self.has_fallen()

    def measure(self) -> dict[str, Any]:
        """The errors from the commands, in m/s, rad/s and m."""
        vx, vy, yaw = self.commands["velocity"]
        return {
            "velocity_error": np.linalg.norm(self.base_lin_vel()[:2] - [vx, vy]),
            "yaw_error": abs(self.base_ang_vel()[2] - yaw),
            **(
                {"tool_error": np.linalg.norm(self.tool_offset())}
                if "tool" in self.commands
                else {}
            ),
        }

    def outcome(self) -> dict[str, Any]:
        """Whether the robot fell."""
        return {"fall_share": self.has_fallen()}


class Riser(Legged):
    """A robot that gets up from a fall."""

    def begin(self) -> None:
        """Drop the robot in a random orientation, and let it come to rest."""
        self.data.qpos[2:7] = 2 * self.info["height"], *self.rng.normal(size=4)
        mujoco.mj_normalizeQuat(self.model, self.data.qpos)
        mujoco.mj_step(self.model, self.data, round(1.2 / self.model.opt.timestep))

    def outcome(self) -> dict[str, Any]:
        """Whether the tilt is under 15 degrees, and the height over 80% of standing."""
        tall = self.base.xpos[2] > 0.8 * self.info["height"]
        return {"success": tall and self.base.xmat[8] > np.cos(np.radians(15))}
