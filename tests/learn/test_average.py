"""The running mean of the actor, and emphasis on inputs."""

import jax
import numpy as np
import pytest
from support import BATCH, TINY, quick, trainer_of

from rlpipe.learn.hooks import hooks_of
from rlpipe.training.programs import seed_key


@pytest.mark.slow
def test_the_policy_is_a_running_mean_that_a_warm_start_keeps_under_other_emphasis():
    trainer = trainer_of(*TINY, f"ppo.ema_steps={2 * BATCH}", "network.emphasis.velocity=4")
    state, ppo = quick(trainer.start)(seed_key(0)), trainer.algorithm
    learner, rollout = state.learner, quick(trainer.collect)(state.learner, state.experience)[1]
    learn, mean = quick(trainer.learn), 0
    for count in range(1, 26):
        learner = learn(learner, rollout, trainer.schedule((count - 1) * BATCH))[0]
        bias = learner.params["actor"]["trunk"]["Dense_2"]["bias"]
        mean += (bias - mean) / min(max(count / 10, 1), 2)
    policy, obs = ppo.policy(learner), rollout.obs["actor"][0]
    np.testing.assert_allclose(policy.actor["trunk"]["Dense_2"]["bias"], mean, rtol=1e-4)
    assert mean != bias
    spread = np.std(policy.normalizer(rollout.obs["actor"]), axis=(0, 1))
    np.testing.assert_allclose(spread, [1, 1, 1, 4, 4], rtol=1e-2)

    plain = trainer_of(*TINY).algorithm
    fresh = jax.device_get(quick(plain.init)(jax.random.key(0), state.experience.env.obs))
    started, carry = hooks_of(plain).warm_start(fresh, ppo, learner), np.zeros((len(obs), 0))
    theirs, ours = ppo.apply(policy, carry, obs)[0], plain.apply(started.policy, carry, obs)[0]
    np.testing.assert_allclose(ours, theirs, atol=1e-6)
