"""The viewer in the browser: a page on loopback, served by viser."""

import html
import json
import logging
from typing import Any

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.render import meshes
from rlpipe.render.live import Live
from rlpipe.render.overlay import Ghost, is_pose
from rlpipe.render.panel import Panel

log = logging.getLogger(__name__)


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
    floors = meshes.add_floors(server, model)
    _set_page_title(server.gui, f"{title} - rlpipe")
    size = max(0.55, 1.25 * agent.height) if agent.feet else 1
    server.initial_camera.look_at = centre = np.array([0, 0, 0.8 * agent.height or 0.4])
    server.initial_camera.position = centre + np.array([1.2, -1.2, 0.5]) * size
    port = server.get_port()
    log.info(
        f"Open http://127.0.0.1:{port} (Ctrl-C ends).\n"
        f"From another machine, first run: ssh -L {port}:127.0.0.1:{port} HOST",
    )
    data, drawn = mujoco.MjData(model), {}
    for frame in live.play(data):
        with server.atomic():
            panel.show(frame)
            if live.walks:  # follow it by moving the world, so the user keeps control of the camera
                world.position = data.body(agent.base).xpos * [-1, -1, 0]
                meshes.move_floors(floors, data.body(agent.base).xpos)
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


def _set_page_title(gui: Any, title: str) -> None:
    """Set the page's title from an element's event handler, since viser has no setting for it."""
    script = html.escape(f"document.title = {json.dumps(title)}")
    gui.add_html(f'<img hidden src="data:," onerror="{script}">')
