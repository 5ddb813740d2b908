import functools
import tempfile

import jax
import numpy as np
import pytest
from support import SCRATCH, built_env, plan_of, quick

from rlpipe.assemble import evaluation_env
from rlpipe.env import playback
from rlpipe.evaluate.episodes import Player
from rlpipe.scene import store

KEYS = jax.random.split(jax.random.key(0), 2000)
COMMAND = functools.partial(
    playback.ClipCommand, lead_s=0.2, memory_steps=10, joint_offset=0, speed=0
)


@functools.cache
def plan(robot, task, *more):
    """Two clips of 2 s and 1 s, in which the joints sway around the default pose."""
    home = store.load_spec(plan_of(f"task={task}", f"robot={robot}")[1]).compile().key("home").qpos
    folder, legged = tempfile.mkdtemp(dir=SCRATCH.name), task == "walking"
    qpos = np.tile(home, (101, 1))
    qpos[:, 7 * legged :] += 0.1 * np.sin(np.arange(101) / 8)[:, None]
    for name, length in (("long", 100), ("short", 50)):
        np.savez(f"{folder}/{name}.npz", qpos=[qpos], length=[length], fps=50)
    clips = f"task.clip=[{folder}/long.npz,{folder}/short.npz]"
    return plan_of("task=imitation", f"robot={robot}", clips, *more)


def starts(training, failures, **shares):
    blank = built_env(*plan("quadruped", "walking"), 1, training).task.blank()
    draw = quick(jax.vmap(lambda key: COMMAND(**shares).reset(blank, key, failures)))(KEYS)
    return np.array(draw["clip_start"]), np.array(draw["clip_end"])


@pytest.mark.slow
def test_training_starts_more_often_just_before_where_episodes_fail():
    failed = {"bin": np.array([80, 80, 3]) * playback.BINS // 152}
    command = COMMAND(0, 0.5)
    failures = command.update_shared(command.init_shared(), failed, np.array([1, 1, 0], bool), None)
    start, end = starts(True, 100 * failures, from_start=0, adaptive=0.5)
    assert np.mean((start >= 70) & (start <= 80)) == pytest.approx(0.5 + 0.5 * 11 / 152, abs=0.04)
    assert set(start) == set(range(100)) | set(range(101, 151))
    assert (end == np.where(start > 100, 151, 100)).all()
    assert set(starts(False, failures, from_start=0, adaptive=0.5)[0]) == {0, 101}


@pytest.mark.slow
def test_a_switch_starts_a_clip_in_the_last_pose_of_any_and_at_its_own_place_and_heading(tmp_path):
    home = store.load_spec(plan_of("task=walking")[1]).compile().key("home").qpos
    for name, (x, heading, hip) in {"a": (1, 0, 0.1), "b": (3, 2, -0.2)}.items():
        qpos, time = np.tile(home, (51, 1)), np.linspace(0, 1, 51)
        qpos[:, 0] = x + 0.5 * time * np.cos(heading)
        qpos[:, 1] = 0.5 * time * np.sin(heading)
        qpos[:, [3, 6, 7]] = np.c_[[[np.cos(heading / 2), np.sin(heading / 2)]] * 51, hip * time]
        np.savez(tmp_path / f"{name}.npz", qpos=qpos, fps=50)
    planned = plan_of("task=imitation", "robot=quadruped", f"task.clip={tmp_path}")
    blank, command = built_env(*planned, 1, True).task.blank(), COMMAND(0, 0, switches=0.25)

    def start(key):
        memory = command.reset(blank, key, command.init_shared())
        state = command.place(blank.with_agent(command_memory={"clip": memory}), memory)
        return memory["clip_start"], state.qpos, state.qvel

    (rows, qpos, qvel), clip = map(np.array, quick(jax.vmap(start))(KEYS)), blank.scene.clip
    switched = np.abs(qpos[:, 7] - clip.qpos[rows, 7]) > 0.01
    assert switched.mean() == pytest.approx(0.25, abs=0.03)
    pairs = {(row, round(10 * hip)) for row, hip in np.c_[rows, qpos[:, 7]][switched]}
    assert pairs == {(0, 1), (0, -2), (51, 1), (51, -2)}
    base = [0, 1, 3, 4, 5, 6]
    np.testing.assert_allclose(qpos[:, base], clip.qpos[rows][:, base], atol=1e-4)
    np.testing.assert_allclose(qvel[:, :2], clip.qvel[rows, :2], atol=1e-3)


@pytest.mark.parametrize(
    "setting",
    [
        ("quadruped", "walking"),
        ("arm", "reach", "task.body=arm"),
    ],
)
@pytest.mark.slow
def test_the_zero_action_follows_the_clip_from_its_first_frame_to_its_last(setting):
    env = evaluation_env(*plan(*setting), {}, 8)
    result, clip = Player(env, None, "native").evaluate(None), env.scene.clip
    episodes = result.episodes
    assert set(episodes["length"]) == {50, 100} and result.scores["success"] == 1
    endings = {key: share for key, share in result.scores.items() if key.startswith("ended_")}
    assert endings == {"ended_astray": 0, "ended_clip_ended": 1, "ended_time_out": 0}
    assert result.scores["body_error"] < 0.03
    angles = env.scene.robots[0].qpos_ids
    gaps = np.abs(episodes["qpos"] - clip.qpos[episodes["clip_frame"]])[..., angles]
    assert gaps[:, 0].max() <= 0.0201
    # Every third joint bears no weight. Standing still would leave it 0.064 rad off.
    assert gaps[:, :50, ::3].mean() < 0.025
