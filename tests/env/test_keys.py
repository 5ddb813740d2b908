import jax
import numpy as np
from scipy import stats

from rlpipe.env import keys


def test_draws_are_uniform_and_independent_across_worlds_steps_and_seeds():
    def world(state):
        def step(state, _):
            state, (first, second) = keys.split(state, 2)
            return state, jax.numpy.hstack(
                [jax.random.uniform(first, (4,)), jax.random.uniform(second, (4,))]
            )

        return jax.lax.scan(step, state, length=128)[1]

    seeds = np.array([[0, seed] for seed in range(4)], np.uint32)
    draws = np.asarray(
        jax.jit(jax.vmap(lambda seed: jax.vmap(world)(keys.states(seed, 128))))(seeds)
    )
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 1e-3
    for axis in range(draws.ndim):
        rows = np.moveaxis(draws, axis, 0)
        counts = np.histogram2d(rows[:-1].ravel(), rows[1:].ravel(), 32)[0]
        assert stats.chisquare(counts.ravel()).pvalue > 1e-3


def test_streams_do_not_meet():
    states = np.asarray(
        jax.vmap(lambda state: keys.states(state, 512))(keys.states(np.zeros(2, np.uint32), 512))
    )
    assert len(np.unique(states.reshape(-1, 2), axis=0)) == 512 * 512
