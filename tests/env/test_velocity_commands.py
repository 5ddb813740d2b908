"""The shares of walking's commands, counted in episodes that the environment's own code draws."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import config_of, env_of, quick

from rlpipe.config.migrate.commands import SHARES, convert_shares
from rlpipe.env import keys
from rlpipe.env.task import commands
from rlpipe.runs.migrations import migrate_arrays
from rlpipe.tasks import walking

KEY = "task.commands.velocity"
WORLDS, DRAWS = 4000, 8
RANGES = {"vx": [-1, 2], "vy": [-0.5, 0.5], "yaw": [-1, 1]}
ASKED = {"standing": 0.2, "corners": 0.25, "swerves": 0.6, "stops": 0.3, "reversals": 0.5}


@functools.cache
def program(name, function, *overrides):
    """(the parameters at each draw) -> commands (draws, worlds, 3). Each step is a draw."""
    task = env_of("task=walking", f"{KEY}.every_s=0.02", *overrides, worlds=1).task
    terms = {name: dataclasses.replace(task.commands["velocity"], function=function)}
    template = jax.eval_shape(lambda: commands.draw_commands(terms, task.blank(), task.config, {}))

    def step(state, params):
        state = commands.draw_commands(terms, state, task.config, params)
        memory = state.command_memory[name]
        return state.replace(age=state.age + 1), memory.get("velocity", state.commands[name])

    def episode(key, params):
        state = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), template)
        state = state.replace(persistent=state.persistent.replace(key=key))
        return jax.lax.scan(step, state, params)[1]

    seeds = keys.states(np.array([0, 1], np.uint32), WORLDS)
    return functools.partial(quick(jax.vmap(episode, (0, None), 1)), seeds)


def drawn(*overrides, name="velocity", function=None, growth=0, **params):
    """The shares that come out. The ranges grow by a share `growth` at each draw."""
    params, factors = RANGES | ASKED | params, np.float32(1 + growth * np.arange(DRAWS))[:, None]
    values = {
        key: factors * np.float32(value) if key in RANGES else np.full(DRAWS, value, np.float32)
        for key, value in params.items()
        if value is not None  # left to the config
    }
    run = program(name, function or walking.velocity_command, *overrides)
    found = np.array(run({f"{KEY}.{key}": value for key, value in values.items()}))
    low, high = np.stack([values[axis] for axis in RANGES], axis=-1).transpose(1, 0, 2)[:, :, None]
    zero = ~found.any(axis=-1)
    assert ((found >= low) & (found <= high))[~zero].all()
    corner = ((found == low) | (found == high)).all(axis=-1) & ~zero
    flipped = (found == high)[1:] != (found == high)[:-1]
    swerve = corner[:-1] & corner[1:] & flipped.any(axis=-1)
    opposite = swerve & (flipped == (low < high)[1:]).all(axis=-1)
    corners = max(corner[:-1].sum(), 1)
    return {
        **{"standing": zero.mean(), "corners": corner.mean(), "swerves": swerve.sum() / corners},
        "stops": (corner[:-1] & zero[1:]).sum() / corners,
        "reversals": opposite.sum() / max(swerve.sum(), 1),
        "first": [zero[0].mean(), corner[0].mean()],
        "each corner": np.unique(found[-1][corner[-1]], axis=0, return_counts=True)[1] / WORLDS,
    }


def assert_shares(found, wanted):
    assert {name: found[name] for name in wanted} == pytest.approx(wanted, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "corners"),
    [
        ({}, 8),
        ({"growth": 0.137}, 8),  # as under a curriculum
        ({"vx": [0.5, 0.5]}, 4),
        ({"vx": [0, 1]}, 8),
        ({"name": "speed"}, 8),
        ({"function": walking.HeadingCommand}, 8),
    ],
)
def test_the_shares_in_the_config_are_drawn_from_an_episodes_first_command_on(setting, corners):
    found = drawn(**setting)
    assert_shares(found, ASKED)
    assert found["first"] == pytest.approx([0.2, 0.25], abs=0.02)
    assert found["each corner"] == pytest.approx([0.25 / corners] * corners, abs=0.012)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("params", "wanted"),
    [
        ({"swerves": 0, "stops": 0}, {"standing": 0.2, "corners": 0.25, "swerves": 0, "stops": 0}),
        ({"reversals": 0}, ASKED | {"reversals": 0}),
        ({"standing": 0}, ASKED | {"standing": 0, "stops": 0}),
        ({"standing": 1}, {"standing": 1, "corners": 0}),
        ({"standing": 0, "corners": 1}, {"corners": 1, "swerves": 1}),
        ({"standing": 0.5, "corners": 0.5}, {"standing": 0.5, "corners": 0.5, "stops": 0.4}),
        # The corner at zero is left to `standing`.
        ({"vx": [0, 1], "vy": [0, 0], "yaw": [0, 1]}, {name: ASKED[name] for name in SHARES[:4]}),
        ({"vx": [0, 1], "vy": [0, 0], "yaw": [0, 0]}, {"standing": 0.2, "corners": 0.25}),
        ({"vx": [1, 1], "vy": [0, 0], "yaw": [0, 0]}, {"standing": 0.2}),
    ],
)
def test_standing_and_corners_hold_whatever_the_other_shares_and_the_ranges(params, wanted):
    assert_shares(drawn(**params), wanted)


@pytest.mark.slow
def test_without_standing_and_corners_there_is_neither():
    found = drawn(vx=[0.5, 0.5], standing=0, corners=0)
    assert found["standing"] == found["corners"] == 0


@pytest.mark.slow
def test_a_biped_reverses_only_by_chance():
    assert_shares(drawn("robot=humanoid", reversals=None), ASKED | {"reversals": 1 / 7})


def test_called_directly_it_gives_a_command_in_the_same_shares():
    draw = functools.partial(walking.velocity_command, None, **RANGES, standing=0.1, corners=0.3)
    found = quick(jax.vmap(draw))(jax.random.split(jax.random.key(0), WORLDS))
    zero, extreme = ~found.any(axis=1), np.isin(found[:, 0], RANGES["vx"])
    assert (zero.mean(), extreme.mean()) == pytest.approx((0.1, 0.3), abs=0.025)


def test_a_stored_recipe_becomes_the_shipped_one():
    task = config_of("task=walking").to_dict()["task"]
    stored = dict(zip(SHARES, (0.15, 0.25, 0.65, 0.25, 0.5), strict=True))
    ramp = {"key": f"{KEY}.reversals", "start": 0, "end": 0.5}
    commands, curriculum = {"velocity": task["commands"]["velocity"] | stored}, {"ramp": dict(ramp)}
    convert_shares(commands, curriculum)
    assert commands == task["commands"]
    assert curriculum["ramp"] == ramp | {"start": 0.14, "end": 0.56}
    uniform = {"_target_": "rlpipe.tasks.walking.velocity_command"}
    convert_shares(commands := {"velocity": dict(uniform)}, {})
    assert commands == {"velocity": uniform}


def test_a_stored_checkpoint_learns_which_of_its_commands_are_corners():
    agent, notes = "experience.env.worlds.state.agents.0", {"config": config_of().to_dict()}
    held = np.float32([[-1, -0.5, -1], [1, -0.5, 1], [1, 0.2, 1], [0, 0, 0]])
    arrays = migrate_arrays({f"{agent}.commands.velocity": held}, 2, notes)
    assert arrays[corner := f"{agent}.command_memory.velocity.corner"].tolist() == [1, 6, -1, -1]
    assert not migrate_arrays(arrays | {corner: np.zeros(4)}, 3, notes)[corner].any()
