"""Steering a live simulation, and the page's controls, on a real viser server."""

import asyncio
import functools
from types import SimpleNamespace

import numpy as np
import pytest
from support import env_of, free_port

from rlpipe.evaluate.episodes import Player
from rlpipe.evaluate.steering import make_live
from rlpipe.render.browser import Panel

pytestmark = pytest.mark.xdist_group("viewer")


@functools.cache
def live_of(*overrides):
    env = env_of(*overrides, worlds=1)
    return make_live(Player(env, None, "native"), env, None)


def walker():
    return live_of("task=walking", "task.commands.velocity.every_s=0.1", "task.events.push=null")


def run(live, steps):
    return [live.step(live) for _ in range(steps)][-1]


def test_a_slider_takes_control_within_the_tasks_own_range():
    viser, live = pytest.importorskip("viser"), walker()
    server = viser.ViserServer(host="127.0.0.1", port=free_port(), verbose=False)
    try:
        panel = Panel(server.gui, live, "<b>mine</b>")
        ranges = [(slider.label, slider.min, slider.max) for slider in panel.sliders]
        assert ranges == [("vx (m/s)", -1, 1), ("vy (m/s)", -0.5, 0.5), ("yaw (rad/s)", -1, 1)]
        for _ in range(20):
            panel.show(run(live, 1).rewards)
        assert [slider.value for slider in panel.sliders] == pytest.approx(live.command, abs=0.011)
        assert not live.steering and "contact_timing" in panel.rewards.content
        panel.sliders[1].value = 0.25
        (moved,) = panel.sliders[1]._impl.update_cb
        asyncio.run(moved(SimpleNamespace(client=object())))
        for _ in range(20):
            panel.show(run(live, 1).rewards)
        assert live.steering and panel.sliders[1].value == live.command[1] == 0.25
    finally:
        server.stop()


def test_stop_push_and_reset():
    live = walker()
    live.requests.append("reset")
    first = run(live, 1)
    live.stop()
    still = run(live, 80)
    assert (
        still.rewards["contact_timing"] > 0.99 and np.ptp(still.markers["commanded"], 0).max() == 0
    )
    live.requests.append("push")
    assert np.linalg.norm(run(live, 4).qpos[:2] - still.qpos[:2]) > 0.02
    live.requests.append("reset")
    np.testing.assert_array_equal(run(live, 1).qpos, first.qpos)


@pytest.mark.slow
def test_a_command_without_stated_ranges_gets_those_that_it_is_drawn_from():
    live = live_of("task=reach")
    assert [axis.label for axis in live.axes] == [f"target {axis} (m)" for axis in "xyz"]
    for (_, low, high), value in zip(live.axes, live.command, strict=True):
        assert -1.5 < low <= value <= high < 1.5
