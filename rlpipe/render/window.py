"""The viewer in MuJoCo's own window."""

import logging

import numpy as np

from rlpipe.errors import UserError
from rlpipe.render.live import Live
from rlpipe.render.overlay import Ghost, aim_camera, draw_marker, is_pose

log = logging.getLogger(__name__)

# GLFW's codes of up and down, left and right, and page up and down: (command's axis, direction).
KEYS = {265: (0, 1), 264: (0, -1), 263: (1, 1), 262: (1, -1), 266: (2, 1), 267: (2, -1)}
HOME_KEY, END_KEY = 268, 269


def show_in_window(live: Live) -> None:
    """Show a live simulation, until the window is closed."""
    import mujoco.viewer

    model, agent = live.scene.model, live.scene.robots[0].info
    data = mujoco.MjData(model)
    steps = live.play(data)
    next(steps)
    ghost = Ghost(model, data, agent)

    def on_key(code: int) -> None:
        if code == HOME_KEY:
            live.steering = False
        elif code == END_KEY and live.can_stop:
            live.stop()
        elif code in KEYS and KEYS[code][0] < len(live.axes):
            axis, direction = KEYS[code]
            _, low, high = live.axes[axis]
            live.steer(axis, live.command[axis] + direction * (high - low) / 10)
            log.info(f"command: {live.command.round(2)}")

    stops = " End stops the robot." if live.can_stop else ""
    log.info(
        f"Steer with the arrow keys and Page Up/Down.{stops} Home goes back to random commands."
    )
    try:
        window = mujoco.viewer.launch_passive(
            model, data, key_callback=on_key, show_left_ui=False, show_right_ui=False
        )
    except RuntimeError as error:  # as on macOS, without mjpython
        raise UserError(f"The window did not open: {error}. Try play.viewer=browser.") from None
    with window:
        aim_camera(window.cam, model, data, agent)
        for frame in steps:
            if not window.is_running():
                break
            with window.lock():
                if agent.feet:
                    window.cam.lookat[:] = data.body(agent.base).xpos
                window.user_scn.ngeom = 0
                for name, marker in frame.markers.items():
                    style = live.styles[name]
                    draw = ghost.draw if is_pose(marker, model) else draw_marker
                    draw(window.user_scn, marker, np.append(style.rgba, style.size))
            window.sync()
