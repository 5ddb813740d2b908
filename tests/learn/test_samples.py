import jax
import numpy as np
import pytest
from support import TINY, quick, trainer_of

from rlpipe.learn.ppo.samples import make_samples
from rlpipe.training.programs import seed_key


def first_samples(*overrides):
    trainer = trainer_of(*overrides)
    ppo = trainer.algorithm

    def collect():
        state = trainer.start(seed_key(0))
        experience, rollout, _ = trainer.collect(state.learner, state.experience)
        learner, steps = state.learner, ppo.steps(rollout)
        inputs = learner.params, learner.normalizers, steps, ppo.networks, ppo.settings
        return learner, experience, steps, make_samples(*inputs, ppo.mirrors())[0]

    return ppo, *jax.device_get(quick(collect)())


@pytest.mark.slow
def test_a_step_before_a_new_command_bootstraps_from_the_new_command():
    ppo, learner, experience, steps, samples = first_samples(
        *TINY,
        "ppo.gae_lambda=0",
        "+task.commands.goal={_target_:user_terms.random_number,every_s:0.04}",
        "+task.observations.actor.goal={_target_:rlpipe.env.observations.command}",
    )
    following = np.concatenate([steps.critic_obs[1:], experience.env.obs["critic"][None]])
    value = ppo.networks.value(learner.params["critic"], learner.normalizers["critic"](following))
    assert (following[..., -1] != steps.critic_obs[..., -1]).all() and not steps.done[-1].all()
    expected = steps.reward + 0.9 * value
    np.testing.assert_allclose(samples.target[~steps.done], expected[~steps.done], atol=1e-5)


@pytest.mark.slow
def test_a_mirrored_sample_is_its_originals_mirror_image():
    ppo, learner, _, steps, samples = first_samples(
        "task=walking", *TINY[1:], "ppo.equivariant=false"
    )
    joints, normalize = ppo.spec.action_names, learner.normalizers["actor"]
    other = {"FL": "FR", "FR": "FL", "RL": "RR", "RR": "RL"}
    order = [joints.index(other[name[:2]] + name[2:]) for name in joints]
    sign = np.tile([-1, 1, 1], 4)  # only the hips' roll turns the other way

    def legs(values):
        return values[..., order] * sign

    lin, ang, gravity, pos, vel, last, command, phase = np.split(
        steps.actor_obs, np.cumsum([3, 3, 3, 12, 12, 12, 3]), axis=-1
    )
    base = [lin * [1, -1, 1], ang * [-1, 1, -1], gravity * [1, -1, 1]]
    image = np.dstack([*base, legs(pos), legs(vel), legs(last), command * [1, -1, -1], -phase])
    originals, images = (jax.tree.map(lambda a, s=s: a[s], samples) for s in (np.s_[:8], np.s_[8:]))
    np.testing.assert_allclose(images.actor_obs, normalize(image), atol=1e-5)
    np.testing.assert_array_equal(images.action, legs(steps.action))
    script = originals.groups["scripted_gait"]
    np.testing.assert_array_equal(images.groups["scripted_gait"], legs(script))
    for same in ("advantage", "target", "old_log_prob"):
        np.testing.assert_array_equal(getattr(images, same), getattr(originals, same))
    assert originals.acted.all() and not images.acted.any()
