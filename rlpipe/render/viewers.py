"""Interactive viewers: MuJoCo's window, and a page in the browser."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np

from rlpipe.config.terms import MarkerTerm
from rlpipe.errors import UserError
from rlpipe.render.overlay import aim_camera, draw_marker
from rlpipe.scene.geometry import Geom, mesh_vertices
from rlpipe.scene.scene import Scene

# GLFW's codes of up and down, left and right, and page up and down: (command's axis, direction).
KEYS = {265: (0, 1), 264: (0, -1), 263: (1, 1), 262: (1, -1), 266: (2, 1), 267: (2, -1)}
HOME_KEY = 268


@dataclass
class Live:
    """A simulation to watch. While `steering`, it follows `command`; otherwise it fills it in."""

    scene: Scene
    styles: dict[str, MarkerTerm]
    step: Callable[["Live"], tuple[np.ndarray, dict[str, np.ndarray]]]
    command: np.ndarray
    steering: bool = False

    def play(self, data: mujoco.MjData) -> Iterator[dict[str, np.ndarray]]:
        """Pose `data` and give the markers, step after step, in real time."""
        while True:
            due = time.monotonic() + self.scene.control_dt
            data.qpos[:], markers = self.step(self)
            mujoco.mj_kinematics(self.scene.model, data)
            mujoco.mj_comPos(self.scene.model, data)
            yield markers
            time.sleep(max(0, due - time.monotonic()))


def show_in_window(live: Live) -> None:
    import mujoco.viewer

    model, agent = live.scene.model, live.scene.robots[0].info
    data = mujoco.MjData(model)
    steps = live.play(data)
    next(steps)

    def on_key(code: int) -> None:
        if code == HOME_KEY:
            live.steering = False
        elif code in KEYS and KEYS[code][0] < len(live.command):
            live.steering = True
            live.command[KEYS[code][0]] += KEYS[code][1] * (0.2 if agent.feet else 0.03)
            print(f"command: {live.command.round(2)}", flush=True)

    print(
        "Steer with the arrow keys and Page Up/Down. Home goes back to random commands.", flush=True
    )
    try:
        window = mujoco.viewer.launch_passive(
            model, data, key_callback=on_key, show_left_ui=False, show_right_ui=False
        )
    except RuntimeError as error:  # as on macOS, without mjpython
        raise UserError(f"The window did not open: {error}. Try play.viewer=browser.") from None
    with window:
        aim_camera(window.cam, model, data, agent)
        for markers in steps:
            if not window.is_running():
                break
            with window.lock():
                if agent.feet:
                    window.cam.lookat[:] = data.body(agent.base).xpos
                window.user_scn.ngeom = 0
                for name, marker in markers.items():
                    style = live.styles[name]
                    draw_marker(window.user_scn, marker, np.append(style.rgba, style.size))
            window.sync()


def show_in_browser(live: Live, port: int) -> None:
    try:
        import viser
    except ImportError:
        raise UserError("The browser viewer needs viser: pip install 'viser>=1.0,<2'") from None
    model, agent = live.scene.model, live.scene.robots[0].info
    server = viser.ViserServer(host="127.0.0.1", port=port, verbose=False)
    server.gui.configure_theme(show_share_button=False)  # sharing would go through a relay
    world = server.scene.add_frame("/world", show_axes=False)
    bodies = _add_bodies(server, model)
    steer = server.gui.add_checkbox("Steer", False)
    labels = ["vx", "vy", "yaw rate"] if agent.feet else ["x", "y", "z"]
    sliders = [
        server.gui.add_slider(labels[i] if i < 3 else f"command {i}", -2.0, 2.0, 0.01, 0.0)
        for i in range(len(live.command))
    ]
    server.initial_camera.position = np.array([1.3, -1.3, 0.9]) * max(1, 2.5 * agent.height)
    server.initial_camera.look_at = (0, 0, agent.height or 0.4)
    port = server.get_port()
    print(
        f"Open http://127.0.0.1:{port} (Ctrl-C ends).\n"
        f"From another machine, first run: ssh -L {port}:127.0.0.1:{port} HOST",
        flush=True,
    )
    data, drawn = mujoco.MjData(model), {}
    for markers in live.play(data):
        live.steering = steer.value
        with server.atomic():
            for index, slider in enumerate(sliders):
                if live.steering:
                    live.command[index] = slider.value
                else:
                    slider.value = round(float(np.clip(live.command[index], -2, 2)), 2)
            if agent.feet:  # the world slides under the robot, so that the camera stays the user's
                world.position = data.body(agent.base).xpos * [-1, -1, 0]
            for body, frame in bodies.items():
                frame.position, frame.wxyz = data.xpos[body].copy(), data.xquat[body].copy()
            for name, marker in markers.items():
                if name not in drawn:
                    drawn[name] = _add_marker(server, name, marker, live.styles[name])
                _move_marker(drawn[name], marker)


def _add_marker(server: Any, name: str, marker: np.ndarray, style: MarkerTerm) -> Any:
    name, colour = f"/world/marker_{name}", tuple(int(255 * part) for part in style.rgba[:3])
    if marker.size == 6:
        return server.scene.add_line_segments(name, np.zeros((1, 2, 3)), colour, line_width=6)
    if marker.size == 4:
        return server.scene.add_cylinder(name, 0.01, 0.004, colour)
    return server.scene.add_icosphere(name, style.size, colour)


def _move_marker(handle: Any, marker: np.ndarray) -> None:
    """The page applies a pose at once, and a new shape only later."""
    handle.position = marker.ravel()[:3]
    if marker.size == 6:
        handle.points = (marker - marker[0])[None]
    elif marker.size == 4:
        handle.radius = max(float(marker[3]), 0.01)


def _add_bodies(server: Any, model: mujoco.MjModel) -> dict[int, Any]:
    frames = {b: server.scene.add_frame(f"/world/{b}", show_axes=False) for b in range(model.nbody)}
    for geom in np.flatnonzero(model.geom_group < 3).tolist():
        name = f"/world/{model.geom_bodyid[geom]}/{geom}"
        place = {"position": model.geom_pos[geom], "wxyz": model.geom_quat[geom]}
        if model.geom_type[geom] == int(Geom.mjGEOM_PLANE):
            server.scene.add_grid(name, 100, 100, **place)
            continue
        material = model.geom_matid[geom]
        rgba = model.mat_rgba[material] if material >= 0 else model.geom_rgba[geom]
        colour = tuple(int(255 * channel) for channel in rgba[:3])
        server.scene.add_mesh_simple(name, *_triangles(model, geom), color=colour, **place)
    return frames


def _triangles(model: mujoco.MjModel, geom: int) -> tuple[np.ndarray, np.ndarray]:
    from trimesh import creation

    kind, size, asset = int(model.geom_type[geom]), model.geom_size[geom], model.geom_dataid[geom]
    if kind == int(Geom.mjGEOM_MESH):
        faces = model.mesh_face[model.mesh_faceadr[asset] :][: model.mesh_facenum[asset]]
        return mesh_vertices(model, asset), faces
    if kind == int(Geom.mjGEOM_HFIELD):
        field = model.hfield(asset)
        rows, columns = field.data.shape
        x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
        corner = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
        faces = corner + np.array([0, 1, columns + 1, 0, columns + 1, columns])
        return np.dstack([x, y, field.data]).reshape(-1, 3) * field.size[:3], faces.reshape(-1, 3)
    if kind == int(Geom.mjGEOM_BOX):
        mesh = creation.box(2 * size)
    elif kind == int(Geom.mjGEOM_CAPSULE):
        mesh = creation.capsule(2 * size[1], size[0], count=[16, 16])
    elif kind == int(Geom.mjGEOM_CYLINDER):
        mesh = creation.cylinder(size[0], 2 * size[1])
    else:
        mesh = creation.icosphere(2).apply_scale(np.where(size > 0, size, size[0]))
    return mesh.vertices, mesh.faces
