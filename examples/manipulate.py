"""Lift or push with an exported policy, with numpy, mujoco and onnxruntime alone.

    python examples/manipulate.py RUN/export [EPISODES]

Each episode has a new place and yaw for the object, and a new goal. On a robot, a tracker would
give the object's pose, unless the policy sees depth.
"""

import json
import os
import sys
from pathlib import Path

import mujoco
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it works only before the import
import onnxruntime

LIFT_M, PUSH_M = 0.025, 0.03  # from the goal, for a success
APART_M = 0.08  # of a push's goal from the object
SUNK_M, AT_REST = 0.003, 0.05  # of a finger in the object; m/s


class Manipulator:
    """The export's policy in its scene."""

    def __init__(self, export: Path) -> None:
        self.info = json.loads((export / "policy.json").read_bytes())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.policy = onnxruntime.InferenceSession(export / "policy.onnx", options)
        self.model = mujoco.MjModel.from_xml_path(str(export / "scene.xml"))
        self.data = mujoco.MjData(self.model)
        self.object = self.data.joint("object_free")
        self.heights = self.info["command_ranges"]["goal"].get("height")
        self.lifts = self.heights is not None

    def reset(self, rng: np.random.Generator) -> None:
        """Draw the object's place and yaw, and the goal."""
        mujoco.mj_resetDataKeyframe(self.model, self.data, self.model.key("home").id)
        low, high = (np.array(self.info["workspace"][end]) for end in ("low", "high"))
        qpos, half_yaw = self.object.qpos, rng.uniform(0, np.pi)
        qpos[:2] = rng.uniform(low, high)[:2]
        mujoco.mju_mulQuat(qpos[3:], [np.cos(half_yaw), 0, 0, np.sin(half_yaw)], qpos[3:].copy())
        places = rng.uniform(low[:2], high[:2], (100, 2))
        if self.lifts:
            self.goal = np.append(places[0], low[2] + rng.uniform(*self.heights))
        else:
            apart = np.linalg.norm(places - qpos[:2], axis=1) > APART_M
            self.goal = np.append(places[apart.argmax()], qpos[2])
        self.action = np.zeros(len(self.info["actions"]))
        self.carry = [np.zeros(self.info["inputs"].get("carry", 0))]
        mujoco.mj_forward(self.model, self.data)

    def observe(self) -> dict[str, np.ndarray]:
        """Every input that a policy of either task may have."""
        info, data, pos = self.info, self.data, self.object.qpos[:3]
        tool = self._point(info["end_effector"]["body"], info["end_effector"]["offset"])
        hand = data.body(info["end_effector"]["body"]).xmat.reshape(3, 3)
        along, across = info["tool_axes"] @ hand.T
        pads = [self._point(*pad) for pad in info["gripper"]["pads"]] if self.lifts else [tool] * 2
        axes, sizes = data.body("object").xmat.reshape(3, 3), np.array(info["half_sizes"]["object"])
        yaws = (axes[0] + 1j * axes[1]) * (across[0] - 1j * across[1] if self.lifts else 1)
        twice, four_times = yaws**2 @ (sizes - sizes.min()) / sizes.max(), np.sum(yaws**4) / 2
        angles, level = [data.joint(n).qpos[0] for n in info["joints"]], (self.goal - pos)[:2]
        return {
            "joint_pos": np.subtract(angles, info["default_pose"]),
            "last_action": self.action,
            "tool_pos": tool,
            "object_offset": pos - tool,
            "goal_offset": self.goal - pos,
            "goal_direction": level / max(np.linalg.norm(level), 0.01),
            "object_yaw": np.array([twice.real, twice.imag, four_times.real, four_times.imag]),
            "opening": (pads[0] - pads[1]) @ across,
            "tool_position": tool,
            "tool_axes": np.array([along, across]),
            "goal_from_tool": self.goal - tool,
            **{name: data.sensor(name).data for name in info.get("cameras", {})},
            "carry": self.carry,
        }

    def step(self) -> None:
        """One step of the policy, and the physics until the next."""
        values = self.observe()
        feed = {name: np.float32(values[name]).reshape(1, -1) for name in self.info["inputs"]}
        self.action, self.data.ctrl[:], *self.carry = self.policy.run(None, feed)
        mujoco.mj_step(
            self.model, self.data, round(self.info["control_dt"] / self.model.opt.timestep)
        )
        mujoco.mj_forward(self.model, self.data)

    def contacts(self) -> list[tuple[str, float]]:
        """Each geom that touches the object, and by how many m it sinks in."""
        model, root = self.model, self.model.body("object").id
        found = []
        for contact in self.data.contact:
            own = model.body_rootid[model.geom_bodyid[contact.geom]] == root
            found += [(model.geom(g).name, -contact.dist) for g in contact.geom[~own] if own.any()]
        return found

    def succeeds(self) -> bool:
        """A pushed object must lie still. A lifted one must touch both fingers and nothing else."""
        distance = np.linalg.norm(self.goal - self.object.qpos[:3])
        if any(depth > SUNK_M for _, depth in self.contacts()):
            return False
        if not self.lifts:
            return bool(distance < PUSH_M and np.linalg.norm(self.object.qvel[:3]) < AT_REST)
        touched, fingers = {name for name, _ in self.contacts()}, self.info["gripper"]["fingers"]
        held = all(touched & set(finger) for finger in fingers)
        return bool(distance < LIFT_M and held and touched <= {*fingers[0], *fingers[1]})

    def _point(self, body: str, offset: list[float]) -> np.ndarray:
        return self.data.body(body).xpos + self.data.body(body).xmat.reshape(3, 3) @ offset


def score(export: Path, episodes: int) -> dict[str, float]:
    """The share of successes and the median distance, and what would give cheating away.

    That is the deepest overlap at the end, and the share of steps with the object in free flight.
    """
    arm, rng = Manipulator(export), np.random.default_rng(0)
    successes, distances, overlaps, flying = [], [], [0.0], []
    for _ in range(episodes):
        arm.reset(rng)
        for _ in range(round(arm.info["episode_s"] / arm.info["control_dt"])):
            arm.step()
            flying.append(not arm.contacts() and np.linalg.norm(arm.object.qvel[:3]) > 0.5)
        successes.append(arm.succeeds())
        distances.append(np.linalg.norm(arm.goal - arm.object.qpos[:3]))
        overlaps += [depth for _, depth in arm.contacts()]
    return {
        "success": float(np.mean(successes)),
        "distance_mm": round(1e3 * float(np.median(distances)), 1),
        "overlap_mm": round(1e3 * max(overlaps), 1),
        "flying": round(float(np.mean(flying)), 4),
    }


if __name__ == "__main__":
    print(json.dumps(score(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 100)))
