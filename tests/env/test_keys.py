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


def test_draws_are_sound_with_64_bit_numbers():
    state = np.array([0, 7], np.uint32)
    single = jax.random.uniform(keys.split(state, 1)[1][0], (4096,))
    with jax.enable_x64(True):
        key = keys.split(state, 1)[1][0]
        uniform, normal = jax.random.uniform(key, (4096,)), jax.random.normal(key, (4096,))
        counts = np.bincount(jax.random.randint(jax.random.fold_in(key, 3), (4096,), 0, 8))
        np.testing.assert_array_equal(jax.random.uniform(key, (4096,), np.float32), single)
    assert uniform.dtype == np.float64 and stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(normal, "norm").pvalue > 1e-3 and stats.chisquare(counts).pvalue > 1e-3
