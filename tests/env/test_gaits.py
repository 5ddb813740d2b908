"""Gaits, further commands and their mirrors, commands that a script sets, and a carried arm."""

import jax
import numpy as np
import pytest
from support import ROBOTS, env_of, plan_of, play, quick, real_robot

from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.infer.gaits import gait_offsets
from rlpipe.tasks.walking.gait import gait_cycles
from rlpipe.tasks.walking.tests import agreement

FEET, PLACES = ["FL", "FR", "RL", "RR"], np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
HEIGHT = "_target_:rlpipe.tasks.walking.gait.body_height_command,share:[0.8,1.2]"


@pytest.mark.parametrize(
    ("gait", "phases"),
    [
        ("trot", [0.5, 0, 0, 0.5]),
        ("pace", [0.5, 0, 0.5, 0]),
        ("bound", [0, 0, 0.5, 0.5]),
        ("walk", [0.5, 0, 0.75, 0.25]),  # left hind, left front, right hind, right front
        ([0, 0.1, 0.5, 1], [0, 0.1, 0.5, 0]),
        ({"F.": 0.25, "R.": 0}, [0.25, 0.25, 0, 0]),
    ],
)
def test_each_foot_gets_its_phase(gait, phases):
    assert gait_offsets(gait, FEET, PLACES) == phases


def test_too_few_phases_are_refused():
    with pytest.raises(UserError, match=r"has 2 phases. Give one for each of FL, FR, RL, RR"):
        gait_offsets([0, 0.5], FEET, PLACES)


def test_agreement_tells_a_pace_from_a_trot_and_from_standing():
    pace, phases = np.array([[1, 0, 1, 0], [0, 1, 0, 1]] * 5, bool), [0.5, 0, 0.5, 0]
    assert agreement(pace, phases) == (1, 1) and agreement(pace | True, phases) == (1, 0)
    assert agreement(pace[:, [0, 1, 3, 2]], phases) == (0, 0)


def test_the_clock_of_a_bound_is_its_own_mirror_image_and_a_gallop_has_none():
    config, _ = plan_of("robot.gait=bound")
    assert (
        config.ppo.symmetry
        and config.robot.gait_period < plan_of("task=walking")[0].robot.gait_period
    )
    assert env_of("robot.gait=bound").spec.mirror("actor")[1][-2:].tolist() == [1, 1]
    with pytest.raises(UserError, match=r"not its own mirror image"):
        env_of("robot.gait=[0,0.1,0.5,0.7]", "ppo.symmetry=false").spec.mirror("actor")


def test_a_further_command_needs_only_its_own_mirror_and_a_script_can_set_any():
    more = f"+task.commands.body_height={{{HEIGHT},mirror:same}}"
    env = env_of(
        more,
        "task.observations.actor.command.history=2",
        "task.episode_s=0.1",
        "task.observations.actor.gait_phase.gate_speed=null",
        "ppo.symmetry=true",
    )
    assert env.spec.mirror("actor")[1][-6:-2].tolist() == [1, 1, -1, -1]
    told = np.float32([[0, 0, 0], [0.5, 0, 0.25], [-0.5, 0.1, 0], [0, 0, 1]])

    def scripted():
        first = env.step(env.reset(jax.random.key(0)), np.zeros((4, 12)))
        state = env.with_command(env.with_command(first, "velocity", told), "body_height", 0.7)
        later = jax.lax.scan(lambda s, _: (env.step(s, np.zeros((4, 12))),) * 2, state, length=12)[
            1
        ]
        return first.obs["actor"], state.obs["actor"], later

    before, now, later = jax.device_get(quick(scripted)())
    held = np.column_stack([np.full(4, 0.7, "f4"), told])
    np.testing.assert_array_equal(now[:, -10:-2], np.hstack([before[:, -10:-6], held]))
    assert later.done.any() and (later.obs["actor"][..., -6:-2] == held).all()
    clock = np.abs(later.obs["actor"][..., -2:]).max(axis=(0, 2))  # only the velocity gates it
    assert clock[0] == 0 and (clock[1:] > 0.5).all()
    state = jax.eval_shape(env.reset, jax.random.key(0))
    with pytest.raises(UserError, match=r"no command 'speed'.*velocity"):
        env.with_command(state, "speed", 1)
    with pytest.raises(UserError, match=r"shape \(3,\) or \(4, 3\), not \(2,\)"):
        env.with_command(state, "velocity", [1, 2])


@pytest.mark.slow
def test_a_commanded_gait_keeps_its_clock_through_a_change_of_rate():
    assert plan_of("task=gaits")[0].ppo.symmetry
    env = env_of("task=gaits", "task.commands.gait.every_s=0.1", "ppo.symmetry=true")
    worlds = play(env, 20)[0].worlds.state
    clock, command = worlds.command_memory["gait"]["cycles"], worlds.commands["gait"]
    assert len(np.unique(command[:, 0, 2])) > 2 and not clock[0].any()
    steps = command[:-1, :, 2] * 0.02 / env.scene.robots[0].info.gait_period
    np.testing.assert_allclose(np.diff(clock, axis=0) % 1, steps, atol=1e-5)
    one = jax.tree.map(lambda leaf: leaf[3, 0], worlds)
    phases = gait_cycles(one.with_agent(commands={"gait": np.float32([-0.5, 0, 1])}))
    assert ((phases - phases[0]) % 1).round(4).tolist() == [0, 0.5, 0, 0.5]


@pytest.mark.slow
def test_an_attached_arm_gets_the_tool_point_that_it_has_as_a_robot():
    (_, file), path = real_robot("i2rt_yam/yam.xml"), ROBOTS / "i2rt_yam/yam.xml"
    alone = env_of("task=reach", "robot=custom", file).scene.robots[0]
    carried = env_of(
        "task=walking_arm", f"task.scene.arm.path={path}", "ppo.symmetry=false"
    ).scene.robots[0]
    assert (carried.info.hand, carried.info.tip) == (
        f"arm_{alone.info.hand}",
        pytest.approx(alone.info.tip),
    )
    arm = np.array(carried.joints)[carried.in_carried_arm].tolist()
    assert arm == [f"arm_{name}" for name in alone.joints]
    hand = geometry.at_home(carried.model).body(carried.info.hand)
    assert hand.xpos[0] > 0.2 and hand.xpos[2] > carried.info.height  # ready to reach
