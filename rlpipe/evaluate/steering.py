"""One world that a viewer steers, pushes and resets."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env import keys
from rlpipe.env.protocol import EnvState
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.task.commands import limits_of
from rlpipe.env.training_env import TrainingEnv
from rlpipe.evaluate.episodes import TEST, Player, PlayerState, Starts
from rlpipe.physics.compiling import options_for
from rlpipe.render.live import Axis, Frame, Live

PUSH_SPEED = 1.0  # m/s, in a random level direction
LABELS = {"vx": "vx (m/s)", "vy": "vy (m/s)", "yaw": "yaw (rad/s)"}
DRAWS = 512  # samples from which a command's range is estimated, if its parameters lack one


def make_live(player: Player, env: TrainingEnv, weights: Any, starts: Starts = TEST) -> Live:
    """Build a viewer's live simulation. `env` is the player's environment, unwrapped."""
    task = env.task
    assert task, "only a task made of terms has a scene to show"
    first = playing = jax.jit(player.start, compiler_options=options_for())(starts.key)
    sizes = {name: value.size for name, value in sorted(first.env.worlds.state.commands.items())}
    rng = np.random.default_rng()

    @functools.partial(jax.jit, compiler_options=options_for(player.engine))
    def advance(playing: PlayerState, command: jax.Array, steering: bool) -> Any:
        parts = zip(sizes, jnp.split(command, np.cumsum(list(sizes.values()))), strict=False)
        held = {name: jnp.where(steering, part, jnp.nan)[None] for name, part in parts}
        after = player.step(weights, playing._replace(env=_holding(playing.env, held)))
        shown = env.picture(playing.env), after.env.info.rewards[0]
        return after._replace(env=_holding(after.env, {})), shown

    def command() -> np.ndarray:
        commands = playing.env.worlds.state.commands
        return np.concatenate([[], *(np.asarray(commands[name])[0] for name in sizes)])

    def step(live: Live) -> Frame:
        nonlocal playing
        while live.requests:
            wanted = live.requests.pop(0)
            playing = (
                first if wanted == "reset" else playing._replace(env=_pushed(playing.env, rng))
            )
        playing, shown = advance(playing, live.command.astype(np.float32), live.steering)
        (qpos, markers, images, mocap), rewards = jax.device_get(shown)
        if not live.steering:
            live.command[:] = command()
        named = dict(zip(env.names.rewards, rewards.tolist(), strict=True))
        return Frame(qpos, markers, named, images, mocap)

    @functools.cache
    def samples() -> dict[str, np.ndarray]:
        draw = functools.partial(env.sample_commands, first.env)
        compiled = jax.jit(draw, compiler_options=options_for())
        return jax.device_get(compiled(keys.states(TEST.key, DRAWS)))

    axes, velocity = _axes(task, sizes, samples), task.command_columns().get("velocity")
    return Live(task.scene, task.config.markers, step, axes, command(), velocity=velocity)


def _holding(state: EnvState, held: dict[str, jax.Array]) -> EnvState:
    """The state with its commands held at these values. A NaN leaves one to the task."""
    world = state.worlds.state
    world = world.replace(persistent=world.persistent.replace(held=held))
    return state.replace(worlds=state.worlds.replace(state=world))


def _pushed(state: EnvState, rng: np.random.Generator) -> EnvState:
    world, angle = state.worlds.state, rng.uniform(0, 2 * np.pi)
    qvel, start = np.array(world.qvel), world.robot.root[1]
    qvel[0, start : start + 2] += PUSH_SPEED * np.array([np.cos(angle), np.sin(angle)])
    return state.replace(worlds=state.worlds.replace(state=world.with_physics(qvel=qvel)))


def _axes(
    task: BoundTask, sizes: dict[str, int], samples: Callable[[], dict[str, np.ndarray]]
) -> list[Axis]:
    """One slider per command element, over a range from the command's parameters or `samples`."""
    if not all(getattr(term.function, "steerable", True) for term in task.commands.values()):
        return []
    limits, axes = limits_of(task.commands, task.scene), []
    for name, size in sizes.items():
        labels = getattr(task.commands[name].function, "labels", None)
        if len(limits[name]) == size and not labels:
            own = {key: LABELS.get(key, f"{name} {key}") for key in limits[name]}
            axes += [Axis(own[key], *ends) for key, ends in limits[name].items()]
            continue
        is_point = size == 3 and task.scene.robots[0].info.hand
        labels = labels or ([f"{axis} (m)" for axis in "xyz"] if is_point else range(size))
        for label, values in zip(labels, samples()[name].T, strict=True):
            low, high = np.floor(100 * values.min()), np.ceil(100 * values.max())
            axes.append(Axis(f"{name} {label}", float(low) / 100, float(high) / 100))
    return axes
