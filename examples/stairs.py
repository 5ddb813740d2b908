"""Send an exported policy up and down a flight of stairs, with the control loop in its play.py.

python examples/stairs.py RUN/export [RISE_M [TREAD_M [EPISODES]]]
"""

import runpy
import sys
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

STEPS = 8


def on_stairs(export: Path, rise: float, tread: float) -> Any:
    """The export's `Policy` on a plane, with a flight that begins at x = 1 m."""
    spec = mujoco.MjSpec.from_file(str(export / "scene.xml"))
    floor = next(geom for geom in spec.worldbody.geoms if geom.conaffinity)
    masks = {"contype": floor.contype, "conaffinity": floor.conaffinity}
    for geom in spec.worldbody.geoms:
        spec.delete(geom)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1], **masks)
    for step in range(STEPS):
        half = np.array([(STEPS - step) * tread / 2 + 2, 2, (step + 1) * rise / 2])
        centre = [1 + step * tread + half[0], 0, half[2]]
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=half, pos=centre, **masks)
    return runpy.run_path(str(export / "play.py"))["Policy"](export, spec.compile())


def climb(export: Path, rise: float, tread: float, episodes: int, up: bool) -> int:
    """How many of the episodes pass the last step within 20 s, without a fall."""
    robot, passed, top = on_stairs(export, rise, tread), 0, 1 + (STEPS - 1) * tread
    heading, data = 0 if up else np.pi, robot.data
    for yaw in heading + np.radians(np.random.default_rng(0).uniform(-10, 10, episodes)):
        robot.reset()
        data.qpos[:3] += 0 if up else [top + 1, 0, STEPS * rise]
        data.qpos[3:7] = [np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)]
        mujoco.mj_forward(robot.model, data)
        while data.time < 20 and not robot.has_fallen():
            if data.qpos[0] > top + 0.5 if up else data.qpos[0] < 0.5:
                passed += 1
                break
            off = np.angle(np.exp(1j * heading) / complex(*robot.heading()[0]))
            robot.commands["velocity"][:] = [0.5, 0, np.clip(off, -1, 1)]
            robot.step()
    return passed


if __name__ == "__main__":
    given = list(map(float, sys.argv[2:]))
    rise, tread, episodes = given + [0.17, 0.3, 8][len(given) :]
    for way in ("up", "down"):
        count = climb(Path(sys.argv[1]), rise, tread, int(episodes), up=way == "up")
        print(f"{way}: {count} of {episodes:g}")
