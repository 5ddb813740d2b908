"""play.py for lifting and pushing."""

from typing import Any

import mujoco
import numpy as np

from rlpipe.export.play.loop import Player

LIFT_M, PUSH_M = 0.025, 0.03  # an episode succeeds within this distance of the goal
APART_M = 0.08  # the least distance from the object to the goal of a push
SUNK_M = 0.003  # an episode fails if anything penetrates the object deeper than this
AT_REST = 0.05  # m/s


class Manipulator(Player):
    """An arm at a table. On a robot, a tracker or a depth camera finds the object."""

    episodes = 100

    def begin(self) -> None:
        """Draw the object's place and yaw, and the goal."""
        self.object = self.data.joint("object_free")
        heights = self.info["command_ranges"]["goal"].get("height")
        low, high = (np.array(self.info["workspace"][end]) for end in ("low", "high"))
        qpos, half_yaw, self.lifts = self.object.qpos, self.rng.uniform(0, np.pi), bool(heights)
        qpos[:2] = self.rng.uniform(low, high)[:2]
        mujoco.mju_mulQuat(qpos[3:], [np.cos(half_yaw), 0, 0, np.sin(half_yaw)], qpos[3:].copy())
        places = self.rng.uniform(low[:2], high[:2], (100, 2))
        if self.lifts:
            self.commands["goal"] = np.append(places[0], low[2] + self.rng.uniform(*heights))
        else:
            apart = np.linalg.norm(places - qpos[:2], axis=1) > APART_M
            self.commands["goal"] = np.append(places[apart.argmax()], qpos[2])

    def object_offset(self) -> np.ndarray:
        """The offset from the tool to the object in m, world frame."""
        return self.object.qpos[:3] - self.tool_pos()

    def goal_offset(self) -> np.ndarray:
        """The offset from the object to the goal in m, world frame."""
        return self.commands["goal"] - self.object.qpos[:3]

    def goal_direction(self) -> np.ndarray:
        """The horizontal direction from the object to the goal, world frame."""
        level = self.goal_offset()[:2]
        return level / max(np.linalg.norm(level), 0.01)

    def goal_from_tool(self) -> np.ndarray:
        """The offset from the tool to the goal in m, world frame."""
        return self.commands["goal"] - self.tool_pos()

    def tool_axes(self) -> np.ndarray:
        """The directions (2, 3) in which the tool points and its fingers close, world frame."""
        hand = self.data.body(self.info["end_effector"]["body"])
        return self.info["tool_axes"] @ hand.xmat.reshape(3, 3).T

    def object_yaw(self) -> np.ndarray:
        """The cosine and sine of twice and four times the object's yaw.

        A lift measures the yaw from the fingers' closing direction, and a push from the x axis.
        """
        axes, (_, across) = self.data.body("object").xmat.reshape(3, 3), self.tool_axes()
        sizes = np.array(self.info["half_sizes"]["object"])
        yaws = (axes[0] + 1j * axes[1]) * (across[0] - 1j * across[1] if self.lifts else 1)
        twice, four_times = yaws**2 @ (sizes - sizes.min()) / sizes.max(), np.sum(yaws**4) / 2
        return np.array([twice.real, twice.imag, four_times.real, four_times.imag])

    def opening(self) -> float:
        """The distance between the finger pads, in m."""
        first, second = (self.point(*pad) for pad in self.info["gripper"]["pads"])
        return (first - second) @ self.tool_axes()[1]

    def marker(self) -> np.ndarray:
        """The goal's position."""
        return self.commands["goal"]

    def contacts(self) -> list[tuple[str, float]]:
        """The name of each geom that touches the object, and its penetration depth in m."""
        model, root, found = self.model, self.model.body("object").id, []
        for contact in self.data.contact:
            own = model.body_rootid[model.geom_bodyid[contact.geom]] == root
            found += [(model.geom(g).name, -contact.dist) for g in contact.geom[~own] if own.any()]
        return found

    def measure(self) -> dict[str, Any]:
        """Whether the object is in free flight, as it is when the policy throws it."""
        return {"flying": not self.contacts() and np.linalg.norm(self.object.qvel[:3]) > 0.5}

    def outcome(self) -> dict[str, Any]:
        """A pushed object must lie still. A lifted one must touch both fingers and nothing else."""
        distance, contacts = float(np.linalg.norm(self.goal_offset())), self.contacts()
        success = distance < PUSH_M and bool(np.linalg.norm(self.object.qvel[:3]) < AT_REST)
        if self.lifts:
            touched, fingers = {name for name, _ in contacts}, self.info["gripper"]["fingers"]
            held = all(touched & set(finger) for finger in fingers)
            success = distance < LIFT_M and held and touched <= {*fingers[0], *fingers[1]}
        sunk = any(depth > SUNK_M for _, depth in contacts)
        return {"success": success and not sunk, "distance": distance}
