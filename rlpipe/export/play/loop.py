"""Run an exported policy in its scene, with numpy, mujoco and onnxruntime alone.

    python play.py              a window; the arrow keys and Page Up/Down steer
    python play.py --headless   a score

On a real robot, make the input methods read its sensors, and send `ctrl` to its motors.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it works only before the import
import onnxruntime

# GLFW's codes of up and down, left and right, and page up and down: (element, direction).
KEYS = {265: (0, 1), 264: (0, -1), 263: (1, 1), 262: (1, -1), 266: (2, 1), 267: (2, -1)}
HOME_KEY, END_KEY = 268, 269


class Player:
    """The policy of an export's folder, in its scene.xml or in another `model` of the same robot.

    Each input of the policy is computed by the method that is named after its term's function, or
    for a term of your own, by the method `input_NAME`.
    """

    episodes = 8  # the default of --episodes
    steered: str | None = None  # the command that the keys change

    def __init__(self, folder: Path, model: mujoco.MjModel | None = None) -> None:
        self.folder, self.info = folder, json.loads((folder / "policy.json").read_bytes())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.network = onnxruntime.InferenceSession(folder / "policy.onnx", options)
        self.model = model or mujoco.MjModel.from_xml_path(str(folder / "scene.xml"))
        self.data, self.dt = mujoco.MjData(self.model), self.info["control_dt"]
        self.base = self.data.body(self.info["base"])
        # The indices of the policy's joints in qpos, and in qvel.
        self.angles = [self.model.joint(name).qposadr[0] for name in self.info["joints"]]
        self.speeds = [self.model.joint(name).dofadr[0] for name in self.info["joints"]]
        self.rng = np.random.default_rng(0)

    def reset(self) -> None:
        """Begin an episode."""
        mujoco.mj_resetDataKeyframe(self.model, self.data, self.model.key("home").id)
        self.steps, self.action = 0, np.zeros(len(self.info["actions"]))
        self.carry = np.zeros(self.info["inputs"].get("carry", 0))
        self.commands = {name: np.zeros(size) for name, size in self.info["commands"].items()}
        self.begin()
        mujoco.mj_forward(self.model, self.data)

    def step(self) -> None:
        """Run one control step: observe, act, and simulate until the next action is due."""
        feed = {name: np.float32(value).reshape(1, -1) for name, value in self.observe().items()}
        self.action, self.data.ctrl[:], *carry = (row for (row,) in self.network.run(None, feed))
        self.carry = carry[0] if carry else self.carry
        self.simulate()
        self.steps += 1

    def simulate(self) -> None:
        """Advance the physics by one control step."""
        mujoco.mj_step(self.model, self.data, round(self.dt / self.model.opt.timestep))
        mujoco.mj_forward(self.model, self.data)

    def observe(self) -> dict[str, Any]:
        """The policy's inputs, by name."""
        values: dict[str, Any] = {"carry": self.carry} if self.carry.size else {}
        for name, term in self.info["terms"].items():
            function = term.rpartition(".")[2] if term.startswith("rlpipe.") else f"input_{name}"
            if not hasattr(self, function):
                sys.exit(
                    f"The input '{name}' comes from {term}. Compute it in a method `{function}` "
                    f"of {type(self).__name__}, in play.py."
                )
            values[name] = getattr(self, function)(**self.info["observations"].get(name, {}))
        return values

    # The episodes.

    def begin(self) -> None:
        """Draw an episode's start and commands."""
        for name in self.commands:
            self.draw(name)

    def draw(self, name: str) -> None:
        """Draw a command, if it has a range for each element."""
        ranges = list(self.info["command_ranges"][name].values())
        if len(ranges) == len(self.commands[name]):
            self.commands[name] = self.rng.uniform(*np.transpose(ranges))

    def is_over(self) -> bool:
        """Whether the episode has ended."""
        return self.steps * self.dt >= self.info["episode_s"]

    def redraw(self) -> None:
        """Draw the commands that are due."""
        for name, term in self.info["command_terms"].items():
            if term["every_s"] and self.steps % max(1, round(term["every_s"] / self.dt)) == 0:
                self.draw(name)

    def measure(self) -> dict[str, Any]:
        """The metrics of the current step."""
        return {"mean_action": np.abs(self.action).mean()}

    def outcome(self) -> dict[str, Any]:
        """The metrics of the episode that has just ended."""
        return {}

    def score(self, episodes: int) -> dict[str, Any]:
        """The means of `measure` over all steps, and of `outcome` over all episodes."""
        steps, ends = [], []
        for _ in range(episodes):
            self.reset()
            while not self.is_over():
                self.step()
                steps.append(self.measure())
                self.redraw()
            ends.append(self.outcome())
        columns = {key: [row[key] for row in rows] for rows in (ends, steps) for key in rows[0]}
        return {key: round(float(np.mean(values)), 4) for key, values in columns.items()}

    def steer(self, element: int, direction: int) -> bool:
        """Move a command's element by a tenth of its range, or 2 cm. False if there is none."""
        name = self.steered or next(iter(self.commands), "")
        if element >= len(command := self.commands.get(name, np.zeros(0))):
            return False
        ranges = list(self.info["command_ranges"][name].values())
        low, high = ranges[element] if len(ranges) == len(command) else (-np.inf, np.inf)
        change = direction * ((high - low) / 10 if np.isfinite(low) else 0.02)
        command[element] = np.clip(command[element] + change, low, high)
        print(f"{name}: {command.round(2)}", flush=True)
        return True

    def marker(self) -> np.ndarray | None:
        """A point to show in the window, such as a goal."""
        return None

    # The inputs, in SI units. The first line of each docstring also describes it in README.md.

    def base_lin_vel(self) -> np.ndarray:
        """The base's linear velocity in m/s, base frame."""
        return self.data.qvel[self._root :][:3] @ self.base.xmat.reshape(3, 3)

    def base_ang_vel(self) -> np.ndarray:
        """The base's angular velocity in rad/s, base frame, as a gyroscope measures it."""
        return self.data.qvel[self._root :][3:6]

    def projected_gravity(self) -> np.ndarray:
        """The direction of gravity, a unit vector in the base frame."""
        return -self.base.xmat[6:]

    def base_height(self) -> float:
        """The base's height in m above a level floor."""
        return self.base.xpos[2]

    def joint_pos(self) -> np.ndarray:
        """The joint positions minus the default pose, in rad or m."""
        return self.data.qpos[self.angles] - self.info["default_pose"]

    def joint_vel(self) -> np.ndarray:
        """The joint velocities, in rad/s or m/s."""
        return self.data.qvel[self.speeds]

    def last_action(self) -> np.ndarray:
        """The output `action` of the previous step, and zeros at the first."""
        return self.action

    def command(self) -> np.ndarray:
        """All commands, concatenated."""
        return np.concatenate(list(self.commands.values()))

    def sensor(self, name: str) -> np.ndarray:
        """The reading of a sensor in scene.xml."""
        return self.data.sensor(name).data

    def depth(self, camera: str) -> np.ndarray:
        """A camera's raw depth image, in m. The policy clips and scales it."""
        return self.data.sensor(camera).data

    def point(self, body: str, offset: Any) -> np.ndarray:
        """The world position of a point in a body's frame."""
        return self.data.body(body).xpos + self.data.body(body).xmat.reshape(3, 3) @ offset

    def tool_pos(self) -> np.ndarray:
        """The tool point's position in m, world frame."""
        return self.point(**self.info["end_effector"])

    def reachable(self, spread: float) -> np.ndarray:
        """The tool's world position when each joint is within `spread` rad of its home pose."""
        model, data = self.model, mujoco.MjData(self.model)
        mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
        hand = data.body(self.info["end_effector"]["body"])
        body = hand.id
        while body and body != self.base.id:
            for joint in np.flatnonzero(model.jnt_bodyid == body):
                limits = model.jnt_range[joint] if model.jnt_limited[joint] else (-np.inf, np.inf)
                angle = data.joint(joint).qpos
                angle[:] = self.rng.uniform(*np.clip(angle + np.array([-spread, spread]), *limits))
            body = model.body_parentid[body]
        mujoco.mj_kinematics(model, data)
        return hand.xpos + hand.xmat.reshape(3, 3) @ self.info["end_effector"]["offset"]

    @property
    def _root(self) -> int:
        return self.model.body_dofadr[self.base.id]


def show(player: Player) -> None:
    """Play in MuJoCo's window, in real time, until it is closed."""
    import mujoco.viewer

    pressed: list[int] = []
    steering = False
    player.reset()
    print("Arrow keys and Page Up/Down steer. End stops, and Home returns to random commands.")
    with mujoco.viewer.launch_passive(
        player.model,
        player.data,
        key_callback=pressed.append,
        show_left_ui=False,
        show_right_ui=False,
    ) as window:
        window.cam.type, window.cam.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, player.base.id
        window.cam.distance = max(2, 4 * player.info.get("height", 0))
        while window.is_running():
            due = time.monotonic() + player.dt
            while pressed:
                key = pressed.pop(0)
                if key in KEYS:
                    steering |= player.steer(*KEYS[key])
                elif key == END_KEY and "velocity" in player.commands:
                    player.commands["velocity"][:], steering = 0, True
                elif key == HOME_KEY:
                    steering = False
            with window.lock():
                player.step()
                if not steering:
                    player.redraw()
                    if player.is_over():
                        player.reset()
                if (point := player.marker()) is not None:
                    window.user_scn.ngeom, sphere = 1, mujoco.mjtGeom.mjGEOM_SPHERE
                    size, axes, green = np.full(3, 0.02), np.eye(3).ravel(), [0, 1, 0, 0.6]
                    mujoco.mjv_initGeom(window.user_scn.geoms[0], sphere, size, point, axes, green)
            window.sync()
            time.sleep(max(0, due - time.monotonic()))


def main(kind: type[Player]) -> None:
    """Show or score the export in this file's folder."""
    parser = argparse.ArgumentParser(description="Run this exported policy in MuJoCo.")
    parser.add_argument("--headless", action="store_true", help="print a score, without a window")
    parser.add_argument("--episodes", type=int, default=kind.episodes, help="episodes to score")
    parser.add_argument("--seed", type=int, default=0, help="seed of the starts and the commands")
    if hasattr(kind, "sequence"):
        parser.add_argument("--clips", nargs="+", metavar="CLIP", help="clips to play in a row")
    args = parser.parse_args()
    if args.episodes < 1 or args.seed < 0:
        parser.error("--episodes must be at least 1, and --seed at least 0")
    player = kind(Path(__file__).resolve().parent)
    player.rng = np.random.default_rng(args.seed)
    vars(player).update({"sequence": args.clips} if "clips" in args else {})
    if args.headless:
        print(json.dumps(player.score(args.episodes)))
    elif sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        sys.exit("There is no display for a window. Add --headless for a score.")
    else:
        show(player)
