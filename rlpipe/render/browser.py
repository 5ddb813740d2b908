"""The viewer in the browser: a page on loopback, served by viser."""

import html
import logging
import math
from typing import Any

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.render import meshes
from rlpipe.render.live import Axis, Live
from rlpipe.render.overlay import Ghost, is_pose

log = logging.getLogger(__name__)

PANEL_EVERY_S = 0.25  # the rewards shown are the mean over this time
IN_CONTROL = {
    False: "The task draws the commands. Move a slider to take over.",
    True: "You are in control.",
}


def show_in_browser(live: Live, port: int, title: str) -> None:
    """Serve a live simulation on a loopback port, until Ctrl-C."""
    try:
        import viser
    except ImportError:
        raise UserError("The browser viewer needs viser: pip install 'viser>=1.1,<2'") from None
    model, agent = live.scene.model, live.scene.robots[0].info
    server = viser.ViserServer(host="127.0.0.1", port=port, label="rlpipe", verbose=False)
    server.gui.configure_theme(show_share_button=False)  # sharing would go through a relay
    world = server.scene.add_frame("/world", show_axes=False)
    bodies, panel = meshes.add_bodies(server, model), Panel(server.gui, live, title)
    server.initial_camera.position = np.array([1.3, -1.3, 0.9]) * max(1, 2.5 * agent.height)
    server.initial_camera.look_at = (0, 0, agent.height or 0.4)
    port = server.get_port()
    log.info(
        f"Open http://127.0.0.1:{port} (Ctrl-C ends).\n"
        f"From another machine, first run: ssh -L {port}:127.0.0.1:{port} HOST",
    )
    data, drawn = mujoco.MjData(model), {}
    for frame in live.play(data):
        with server.atomic():
            panel.show(frame.rewards)
            if live.walks:  # the world slides under the robot, so that the camera stays the user's
                world.position = data.body(agent.base).xpos * [-1, -1, 0]
            meshes.move_bodies(bodies, data)
            for name, marker in frame.markers.items():
                if is_pose(marker, model):
                    if name not in drawn:
                        ghost = Ghost(model, data, agent)
                        drawn[name] = meshes.add_ghost(server, name, ghost, live.styles[name])
                    meshes.move_bodies(drawn[name], ghost.pose(marker))
                    continue
                if name not in drawn:
                    drawn[name] = meshes.add_marker(server, name, marker, live.styles[name])
                meshes.move_marker(drawn[name], marker)


class Panel:
    """The controls beside the scene."""

    def __init__(self, gui: Any, live: Live, title: str) -> None:
        self.live, self.recent = live, list[dict[str, float]]()
        gui.add_html(_block(f"<b>{html.escape(title)}</b>"))
        self.status = gui.add_html("")
        self.sliders = [self._slider(gui, index, axis) for index, axis in enumerate(live.axes)]
        buttons = {
            "Stop": (live.walks and live.axes, live.stop),
            "Random commands": (live.axes, lambda: setattr(live, "steering", False)),
            "Push": (live.walks and live.simulated, lambda: live.requests.append("push")),
            "Reset": (True, lambda: live.requests.append("reset")),
        }
        for label, (applies, effect) in buttons.items():
            if applies:
                gui.add_button(label).on_click(lambda _, effect=effect: effect())
        colours = {n: [round(255 * c) for c in s.rgba[:3]] for n, s in live.styles.items()}
        legend = (
            f'<span style="color: rgb{tuple(colour)}">&#9632;</span> {html.escape(name)}'
            for name, colour in colours.items()
        )
        gui.add_html(_block("<br>".join(legend)))
        self.rewards = gui.add_html("")

    def show(self, rewards: dict[str, float]) -> None:
        """Update the panel after a step. Only changes are sent, so a drag is not disturbed."""
        live = self.live
        for slider, value in zip(self.sliders, live.command, strict=False):
            if abs(slider.value - (value := np.clip(value, slider.min, slider.max))) >= slider.step:
                slider.value = round(float(value), slider.precision)
        self.status.content = _block(IN_CONTROL[live.steering]) if live.axes else ""
        if rewards:
            self.recent.append(rewards)
        if rewards and len(self.recent) * live.scene.control_dt >= PANEL_EVERY_S:
            means = {name: np.mean([step[name] for step in self.recent]) for name in rewards}
            self.rewards.content, self.recent = _table(means), []

    def _slider(self, gui: Any, index: int, axis: Axis) -> Any:
        label, low, high = axis
        step = 10.0 ** math.floor(math.log10((high - low) / 50 or 1))
        slider = gui.add_slider(label, low, high, step, low, disabled=low == high)

        @slider.on_update
        async def take_control(event: Any) -> None:  # in the order of the messages
            if event.client is not None:
                self.live.steer(index, slider.value)

        return slider


def _block(content: str) -> str:
    return f'<div style="padding: 0.2em 0.9em 0.5em; font-size: 0.8em">{content}</div>'


def _table(rewards: dict[str, Any]) -> str:
    rows = "".join(
        f'<tr><td>{html.escape(name)}</td><td align="right">{value:.2f}</td></tr>'
        for name, value in [*rewards.items(), ("total", sum(rewards.values()))]
    )
    return _block(f'<b>Reward per second</b><table width="100%">{rows}</table>')
