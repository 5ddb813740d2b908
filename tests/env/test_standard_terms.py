"""The terms of recipe=standard, against values worked out by hand."""

import jax.numpy as jnp
import numpy as np
import pytest
from support import env_of, play

from rlpipe.tasks.walking import standard


@pytest.fixture(scope="module")
def env():
    return env_of("recipe=standard", worlds=2)


def test_the_terms_by_hand(env):
    state = env.task.blank().with_agent(commands={"velocity": jnp.array([0.3, 0.4, -1])})
    assert standard.tracking_lin_vel(state, 0.25) == pytest.approx(np.exp(-1))
    assert standard.tracking_ang_vel(state, 0.25) == pytest.approx(np.exp(-4))
    assert standard.action_rate(state.with_agent(action=jnp.full(12, 0.5))) == 3
    state = standard.remember_joint_vel(state, None)
    state = state.with_physics(qvel=state.qvel.at[6:8].set(0.1))
    assert standard.dof_acc(state) == pytest.approx(2 * (0.1 / 0.02) ** 2)


@pytest.mark.slow
def test_a_robot_that_folds_its_legs_collides_and_then_ends_on_its_base(env):
    collision, base = env.names.rewards.index("collision"), env.names.causes.index("base_contact")
    stands, folds = (play(env, 60, action)[1] for action in (0, np.tile([0, 6, -6], 4)))
    assert not stands.done.any() and not stands.info.rewards[-20:, :, collision].any()
    assert folds.info.causes[..., base].any() and folds.info.rewards[..., collision].min() <= -1
    assert folds.reward.min() == 0
