"""Numbers follow their schedules in environment steps, and the log has the values in force."""

import jax
import jax.numpy as jnp
import pytest
from support import (
    BATCH,
    TINY,
    assert_same_run,
    cli,
    config_of,
    env_of,
    plan_of,
    play,
    rows_of,
    steps,
)

from rlpipe.config.ramps import adjustable
from rlpipe.config.sections.schedules import Schedule
from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm
from rlpipe.learn.hooks import hooks_of

WEIGHT = "task.rewards.upright.weight"


def scheduled(key, at, values):
    return f"schedules.{key}={{steps:{at},values:{values}}}".replace(" ", "")


@pytest.mark.parametrize(
    ("step", "wanted"), [(0, 1), (10, 1), (15, 2), (20, 3), (29, 3), (30, -1), (2**40, -1)]
)
def test_a_schedule_is_linear_between_its_points_and_jumps_at_a_double_one(step, wanted):
    schedule = Schedule(steps=[10, 20, 30, 30], values=[1, 3, 3, -1])
    assert schedule.at(step) == schedule.at(jnp.float32(step)) == wanted
    ranges = Schedule(steps=schedule.steps, values=[[-v, v] for v in schedule.values])
    assert ranges.plain(step) == [-wanted, wanted]


@pytest.mark.parametrize(
    ("override", "words"),
    [
        (scheduled("ppo.gama", [0], [0.5]), "Did you mean ppo.gamma"),
        (scheduled("ppo.epochs", [0], [2]), "cannot be ramped"),
        (scheduled("ppo.clip", [0, 9], [0.2, -1]), "greater than 0"),
        (scheduled("ppo.clip", [9, 0], [0.2, 0.1]), "must not decrease"),
        (scheduled("ppo.clip", [0, 9], [0.2]), "as many values as steps"),
        (scheduled("ppo.clip", [0], [[0.1, 0.2]]), "must look like"),
        (scheduled("task.rewards.none.weight", [0], [1]), "cannot be ramped"),
    ],
)
def test_a_schedule_that_cannot_hold_is_refused(override, words):
    with pytest.raises(UserError, match=words):
        plan_of(*TINY, override)


def test_an_algorithm_of_the_users_gets_its_scheduled_arguments_as_attributes():
    algorithm = Algorithm(None)
    algorithm.rate = 1
    scheduled = hooks_of(algorithm).with_scheduled_values(0, {"algorithm.rate": 2})
    assert (scheduled.rate, algorithm.rate) == (2, 1)
    with pytest.raises(UserError, match=r"self\.other"):
        hooks_of(algorithm).with_scheduled_values(0, {"algorithm.other": 2})


@pytest.mark.slow
def test_an_evaluation_has_the_last_values_and_a_clipped_sum():
    plan = (*TINY, steps(2), scheduled(WEIGHT, [0, 4 * BATCH], [0, -8]))
    plain, clipped = (play(env_of(*plan, *more), 3)[1] for more in ([], ["task.min_reward=-0.01"]))
    fixed = play(env_of(*TINY, f"{WEIGHT}=-4"), 3)[1]
    assert plain.reward == pytest.approx(fixed.reward) and plain.reward.min() < -0.01 * 0.04
    assert clipped.reward == pytest.approx(plain.reward.clip(-0.01 * 0.04))
    assert jax.tree.all(jax.tree.map(jnp.allclose, clipped.info.rewards, plain.info.rewards))


@pytest.mark.slow
def test_the_values_in_force_are_logged_and_a_resumed_run_has_the_same(tmp_path):
    plan = [*TINY, "ppo.schedule=constant", scheduled(WEIGHT, [BATCH, 3 * BATCH], [0, 2])]
    plan.append(scheduled("ppo.lr", [2 * BATCH, 2 * BATCH], [1e-3, 1e-4]))
    assert "ppo.lr: 0.001" in cli(*plan, steps(4), "exp_dir=whole", cwd=tmp_path)
    rows = rows_of(tmp_path / "whole")[:4]
    assert [row[f"schedule/{WEIGHT}"] for row in rows] == [0, 0, 1, 2]
    assert [row["reward/upright"] != 0 for row in rows] == [False, False, True, True]
    for key in ("ppo/lr", "schedule/ppo.lr"):
        assert [row[key] for row in rows] == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4])
    cli(*plan, steps(2), "exp_dir=parts", cwd=tmp_path)
    cli(*plan, steps(4), "exp_dir=parts", cwd=tmp_path)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


def test_a_key_is_fixed_by_its_meaning_and_not_by_how_its_name_ends():
    mine = "+task.rewards.mine={_target_:user_terms.clock,weight:1,step_size:1,delay:2}"
    known = adjustable(config_of("task=lift", "task.events.object.size=[1,1]", mine))
    own = {"task.rewards.mine.step_size", "task.rewards.mine.delay", "task.events.object.size"}
    assert own <= set(known)
    assert not [key for key in known if key.endswith(".history") or ".markers." in key]


@pytest.mark.slow
def test_a_curriculum_scales_the_object():
    ramp = "{_target_:rlpipe.env.curricula.by_steps,key:task.events.object.size,start:[1,1],"
    ramp += "end:[1.5,1.5],until:1000}"
    env = env_of("task=lift", "task.events.object.size=[1,1]", f"+task.curriculum.size={ramp}")
    sizes = play(env, 1)[0].worlds.state.fields["geom_size"][0, 0]
    geom = env.scene.model.body("object").geomadr[0]
    assert sizes[geom] == pytest.approx(1.5 * env.scene.model.geom_size[geom])
