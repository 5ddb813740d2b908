"""The controls beside the scene, in the browser's viewer."""

import contextlib
import html
import math
from typing import Any

import numpy as np

from rlpipe.render.live import Axis, Frame, Live

EVERY_S = 0.25  # the rewards shown are the mean over this time
IMAGE_WIDTH = 288  # pixels
IN_CONTROL = {
    False: "The task draws the commands. Move a slider or type a number to take over.",
    True: "You are in control.",
}


class Panel:
    """Sliders and boxes for the commands, or for a clip's time; buttons, images and rewards.

    Numbers are typed into text boxes, which the panel never overwrites. viser's own number boxes
    lose the sign of "-0", and would be overwritten along with their sliders.
    """

    def __init__(self, gui: Any, live: Live, title: str) -> None:
        self.gui, self.live, self.recent = gui, live, list[dict[str, float]]()
        gui.add_html(_block(f"<b>{html.escape(title)}</b>"))
        self.status, self.total, self.images = gui.add_html(""), gui.add_html(""), dict[str, Any]()
        self.sliders = [self._slider(index, axis) for index, axis in enumerate(live.axes)]
        self.scrubber = self._scrubber() if live.playhead else None
        self.pause = gui.add_button("Pause")
        self.pause.on_click(lambda _: self._toggle_pause())
        buttons = {
            "Stop": (live.can_stop, live.stop),
            "Random commands": (live.axes, lambda: setattr(live, "steering", False)),
            "Push": (live.walks and not live.playhead, lambda: live.requests.append("push")),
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

    def show(self, frame: Frame) -> None:
        """Update the panel after a step. Only changes are sent, so a drag is not disturbed."""
        live = self.live
        for slider, axis, value in zip(self.sliders, live.axes, live.command, strict=False):
            _move(slider, value)
            slider.label = f"{axis.label}: {value:.2f}"
        self.status.content = _block(IN_CONTROL[live.steering]) if live.axes else ""
        if head := live.playhead:
            _move(self.scrubber, head.row * live.scene.control_dt)
            self.status.content = _block(html.escape(head.describe(live.scene.control_dt)))
        for name, image in frame.images.items():
            self._show_image(name, image)
        self.recent += [frame.rewards] if frame.rewards else []
        if self.recent and len(self.recent) * live.scene.control_dt >= EVERY_S:
            means = {name: np.mean([step[name] for step in self.recent]) for name in self.recent[0]}
            self.total.content = _block(f"<b>Reward per second: {sum(means.values()):.2f}</b>")
            self.rewards.content, self.recent = _table(means), []

    def _slider(self, index: int, axis: Axis) -> Any:
        label, low, high = axis
        step = 10.0 ** math.floor(math.log10((high - low) / 50 or 1))
        slider = self.gui.add_multi_slider(label, low, high, step, (low,), disabled=low == high)
        box = self.gui.add_text(f"set {label}", "", hint=f"a number from {low:g} to {high:g}")

        @slider.on_update
        async def dragged(event: Any) -> None:  # async, so that viser calls it in order
            if event.client is not None:
                self.live.steer(index, slider.value[0])

        @box.on_update
        async def typed(_: Any) -> None:
            with contextlib.suppress(ValueError):  # such as "-", on the way to a number
                if math.isfinite(value := float(box.value.replace(",", "."))):
                    self.live.steer(index, value)

        return slider

    def _scrubber(self) -> Any:
        head, dt = self.live.playhead, self.live.scene.control_dt
        assert head
        slider = self.gui.add_multi_slider(
            "time (s)", 0.0, round((head.rows - 1) * dt, 6), dt, (0.0,)
        )

        @slider.on_update
        async def dragged(event: Any) -> None:
            if event.client is not None:
                head.row = min(round(slider.value[0] / dt), head.rows - 1)

        return slider

    def _toggle_pause(self) -> None:
        self.live.paused = not self.live.paused
        self.pause.label = "Play" if self.live.paused else "Pause"

    def _show_image(self, name: str, image: np.ndarray) -> None:
        """Show a camera's image, with what is near in white."""
        scale = max(1, IMAGE_WIDTH // image.shape[1])
        pixels = np.kron((255 * image).astype(np.uint8), np.ones((scale, scale), np.uint8))
        pixels = np.dstack([pixels] * 3)
        if name not in self.images:
            self.images[name] = self.gui.add_image(pixels, name, order=self.total.order + 0.5)
        elif not np.array_equal(self.images[name].image, pixels):
            self.images[name].image = pixels


def _move(slider: Any, value: float) -> None:
    value = float(np.clip(value, slider.min, slider.max))
    if abs(slider.value[0] - value) >= 0.99 * slider.step:
        slider.value = (round(value, 6),)


def _block(content: str) -> str:
    return f'<div style="padding: 0.2em 0.9em 0.5em; font-size: 0.8em">{content}</div>'


def _table(rewards: dict[str, Any]) -> str:
    rows = "".join(
        f'<tr><td>{html.escape(name)}</td><td align="right">{value:.2f}</td></tr>'
        for name, value in rewards.items()
    )
    return _block(f'<b>By term</b><table width="100%">{rows}</table>')
