import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rlpipe.learn import counter
from rlpipe.learn.normalizer import Normalizer

update = jax.jit(Normalizer.update)


def test_constant_and_large_offset_channels():
    rng = np.random.default_rng(0)
    batches = (rng.normal(size=(200, 256, 4)) * [1, 0, 2, 1e-2] + [0, 123.456, 1e6, 100]).astype(
        np.float32
    )
    batches[100:, :, 2] += 1
    normalizer = Normalizer.around(jnp.array(batches[0]))
    for batch in batches:
        normalizer = update(normalizer, batch, np.ones(256, bool))
    rows = batches.reshape(-1, 4)
    exact = rows.astype(float)
    expected = (exact - exact.mean(axis=0)) / np.maximum(exact.std(axis=0), 1e-4)
    np.testing.assert_allclose(normalizer(rows), expected, atol=1e-3)


def test_it_stops_learning_after_the_steps_that_it_is_given():
    rows, valid = jnp.array([[1.0], [3.0]]), np.ones(2, bool)
    normalizer = Normalizer.around(rows)
    for offset in (0, 0, 100):
        normalizer = normalizer.update(rows + offset, valid, until=4)
    np.testing.assert_allclose(normalizer(rows), [[-1], [1]])


def test_invalid_rows_are_left_out():
    rows = jnp.array([[1.0], [jnp.nan], [3.0]])
    normalizer = update(Normalizer.around(rows[:1]), rows, np.array([True, False, True]))
    assert (normalizer.origin + normalizer.mean, normalizer.var) == (2, 1)
    assert update(normalizer, rows, np.zeros(3, bool)).var == 1


@pytest.mark.parametrize("seen", [2**31 - 1, 2**32 - 1])
def test_it_still_learns_past_32_bits(seen):
    count = np.uint32(divmod(seen, 2**32))[:, None]
    normalizer = Normalizer.around(jnp.zeros((1, 1))).replace(count=count)
    normalizer = update(normalizer, jnp.ones((1024, 1)), np.ones(1024, bool))
    assert tuple(normalizer.count[:, 0].tolist()) == divmod(seen + 1024, 2**32)
    assert float(normalizer.mean[0]) == pytest.approx(1024 / seen, rel=1e-4)


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.integers(0, 2**40) | st.integers(2**32 - 100, 2**32), st.integers(0, 2**31 - 1))
def test_counters_add_exactly(start, amount):
    total = counter.add(jnp.array(np.uint32(divmod(start, 2**32))), amount)
    assert tuple(total.tolist()) == divmod(start + amount, 2**32)
