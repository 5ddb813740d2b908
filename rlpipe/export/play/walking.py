"""play.py for legged robots."""

from typing import Any

import mujoco
import numpy as np

from rlpipe.export.play.loop import Player


class Legged(Player):
    """A legged robot, with the inputs of walking on any ground."""

    def heading(self) -> np.ndarray:
        """The horizontal directions (2, 2) ahead and to the left, world frame."""
        x, y = self.base.xmat[[0, 3]] / np.hypot(*self.base.xmat[[0, 3]])
        return np.array([[x, y], [-y, x]])

    def has_fallen(self) -> bool:
        """Whether the base is tilted by over 60 degrees, or lies on the ground."""
        return bool(self.base.xmat[8] < 0.5 or self.base_height() < self.info["height"] / 4)

    def ground(self, points: Any) -> np.ndarray:
        """The height in m of the static geoms at points (n, 2), below any roof over the base."""
        model, shown = self.model, self.model.geom_group.copy()
        model.geom_group[:] = model.body_weldid[model.geom_bodyid] > 0  # rays choose by group
        static = np.uint8(np.arange(6) == 0)

        def distance(start: Any, z: float) -> float:  # negative if the vertical ray hits nothing
            return mujoco.mj_ray(model, self.data, start, [0, 0, z], static, 1, -1, None)

        headroom = distance(self.base.xpos, 1)
        top = self.base.xpos[2] + (headroom - 1e-3 if 0 <= headroom < 3 else 3)
        depths = np.array([distance([*xy, top], -1) for xy in points])
        model.geom_group[:] = shown
        return np.where(depths < 0, 0, top - depths)

    def base_height(self) -> float:
        """The base's height above the ground, in m."""
        return self.base.xpos[2] - self.ground([self.base.xpos[:2]])[0]

    def gait_phase(self) -> np.ndarray:
        """The sine and cosine of the gait's phase, 2 pi * time / `gait_period`."""
        angle = 2 * np.pi * self.steps * self.dt / self.info["gait_period"]
        return np.array([np.sin(angle), np.cos(angle)])

    def height_scan(self, points: int, spacing: float) -> np.ndarray:
        """The ground's height in m on a square grid around the base, relative to level ground."""
        offsets = (np.arange(points) - (points - 1) / 2) * spacing
        grid = self.base.xpos[:2] + [[x, y] for y in offsets for x in offsets] @ self.heading()
        return np.clip(self.ground(grid) - self.base.xpos[2] + self.info["height"], -1, 1)

    def foot_scan(self, points: list[list[float]]) -> np.ndarray:
        """The ground's height in m above each sole, at points [ahead, outward] of that sole."""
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
        """Draw a command. A gait is (across, along, step rate), and a tool's target is a point."""
        term = self.info["command_terms"][name]
        if term["function"].endswith(".GaitCommand"):
            gait = self.info["gaits"][self.rng.choice(term["gaits"])]
            self.commands[name] = np.array([*gait, self.rng.uniform(*term["rate"])])
        elif term["function"].endswith(".tool_command"):
            start = self.model.jnt_qposadr[self.model.body_jntadr[self.base.id]]
            from_base = self.reachable(term["spread"]) - self.model.key("home").qpos[start:][:3]
            self.commands[name] = from_base + np.array([0, 0, self.info["height"]])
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
        cycles = self.cycles + across * sides / 2 + along * np.array(self.info["ranks"])
        return np.column_stack([np.sin(2 * np.pi * cycles), np.cos(2 * np.pi * cycles)])

    def tool_offset(self) -> np.ndarray:
        """The offset from the tool to its target in m, base frame."""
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
        """The tracking errors of the commands, in m/s, rad/s and m."""
        vx, vy, yaw = self.commands["velocity"]
        errors = {
            "velocity_error": np.linalg.norm(self.base_lin_vel()[:2] - [vx, vy]),
            "yaw_error": abs(self.base_ang_vel()[2] - yaw),
        }
        if "tool" in self.commands:
            errors["tool_error"] = np.linalg.norm(self.tool_offset())
        return errors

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
