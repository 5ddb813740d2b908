"""Steering a live simulation, and the page's controls, in a real browser."""

import contextlib
import dataclasses
import functools
import re
import shutil
import socket
import threading
from types import SimpleNamespace
from unittest import mock

import mujoco
import numpy as np
import pytest
from support import env_of, free_port, require, wait_for

from rlpipe.evaluate.episodes import Player
from rlpipe.evaluate.steering import make_live
from rlpipe.render.browser import show_in_browser
from rlpipe.render.live import replay
from rlpipe.render.meshes import add_bodies, move_floors

pytestmark = pytest.mark.xdist_group("viewer")


@functools.cache
def live_of(*overrides):
    env = env_of(*overrides, worlds=1)
    return make_live(Player(env, None, "native"), env, None)


def walker():
    return live_of("task=walking", "task.commands.velocity.every_s=0.1", "task.events.push=null")


def run(live, steps):
    return [live.step(live) for _ in range(steps)][-1]


@contextlib.contextmanager
def page_of(live, title):
    """The viewer, served by a thread, in headless Chromium."""
    require(shutil.which("chromium"), "needs Chromium")
    playwright, port, step = pytest.importorskip("playwright.sync_api"), free_port(), live.step
    closed = threading.Event()

    def step_until_closed(live):
        if closed.is_set():
            raise SystemExit
        return step(live)

    def serve():
        with contextlib.suppress(SystemExit):
            show_in_browser(live, port, title)

    live.step, thread = step_until_closed, threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        wait_for(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0, "the viewer")
        with playwright.sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 900, "height": 720})
            page.set_default_timeout(60_000)
            page.goto(f"http://127.0.0.1:{port}")
            yield page
    finally:
        closed.set()
        live.paused = False
        thread.join()
        live.step, live.steering = step, False


def drag(page, slider, share):
    track = page.locator(".multi-slider-track-container").nth(slider).bounding_box()
    middle = track["y"] + track["height"] / 2
    page.mouse.move(track["x"] + track["width"] / 2, middle)
    page.mouse.down()
    page.mouse.move(track["x"] + share * track["width"], middle, steps=5)
    page.mouse.up()


@pytest.mark.slow
def test_the_page_steers_by_typing_and_dragging():
    live = walker()
    with page_of(live, "<b>mine</b>") as page:
        page.get_by_text("Reward per second").wait_for()
        panel = page.inner_text("body")
        assert panel.index("Reward per second") < panel.index("set vx") < panel.index("tilt")
        assert page.title() == "<b>mine</b> - rlpipe"
        box = page.locator("xpath=//label[.='set vx (m/s)']/following::input[1]")
        box.click()
        drawn = live.command.copy()
        wait_for(lambda: (live.command != drawn).any(), "a new command", 60)
        assert box.input_value() == "" and not live.steering
        for text in ("0.7", "-0.5"):
            box.press("Control+a")
            box.press_sequentially(text, delay=60)
            page.get_by_text(f"vx (m/s): {float(text):.2f}").wait_for()
        assert live.steering and live.command[0] == -0.5 and box.input_value() == "-0.5"
        drag(page, 1, 0.9)
        wait_for(lambda: live.command[1] == pytest.approx(0.4, abs=0.06), "the slider", 60)
        page.get_by_role("button", name="Stop").click()
        wait_for(lambda: not live.command.any(), "the stop", 60)
        page.get_by_role("button", name="Random commands").click()
        page.get_by_text("The task draws the commands").wait_for()


@pytest.mark.slow
def test_a_clips_page_has_its_name_a_pause_and_a_scrubber():
    scene = walker().scene
    qpos = np.tile(scene.model.key("home").qpos, (302, 1))
    clip = SimpleNamespace(qpos=qpos, names=["walk.csv", "dance.pkl"], length=[101, 201])
    live = replay(dataclasses.replace(scene, clip=clip))
    with page_of(live, "clips") as page:
        page.get_by_role("button", name="Pause").click()
        page.get_by_role("button", name="Play").wait_for()
        drag(page, 0, 0.75)
        page.get_by_text(re.compile(r"dance\.pkl: 2\.[3-7]\d of 4\.00 s")).wait_for()
        page.get_by_role("button", name="Reset").click()
        page.get_by_text("walk.csv: 0.00 of 2.00 s").wait_for()


def test_the_floor_follows_the_robot_without_moving_its_lines():
    grid = SimpleNamespace(position=(0, 0, -0.1))
    move_floors([grid], np.array([173.2, -61.7, 0.3]))
    assert grid.position == (170, -60, -0.1)


def test_the_browser_colours_geoms_as_mujoco_does():
    pytest.importorskip("trimesh")
    model = mujoco.MjModel.from_xml_string("""<mujoco>
        <asset><material name="blue" rgba="0 0 1 1"/></asset>
        <worldbody>
          <geom size="1" material="blue"/>
          <geom size="1" material="blue" rgba="1 0 0 1"/>
          <geom size="1" rgba="0 1 0 0.25"/>
          <geom size="1" rgba="1 1 1 0"/>
        </worldbody></mujoco>""")
    add_bodies(server := mock.Mock(), model)
    meshes = [call.kwargs for call in server.scene.add_mesh_simple.call_args_list]
    assert [(mesh["color"], mesh.get("opacity")) for mesh in meshes] == [
        ((0, 0, 255), None),
        ((255, 0, 0), None),
        ((0, 255, 0), 0.25),
    ]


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
