"""The replay buffer against episodes that are followed by hand."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import quick

from rlpipe.learn.replay import ReplayBuffer

WORLDS, TIME, N = 3, 5, 3


def history(seed, rollouts):
    """Arrays [time, world]. A step's number is its observation, action and reward."""
    rng, shape = np.random.default_rng(seed), (rollouts * TIME, WORLDS)
    number = np.arange(1, np.prod(shape) + 1, dtype=np.float32).reshape(shape)
    kind = rng.choice(["on", "terminated", "truncated", "fault"], shape, p=[0.6, 0.15, 0.15, 0.1])
    following = np.vstack([number[1:], number[-1:] + WORLDS])
    return number, kind, np.where(kind == "on", following, -number)


@quick
def add(buffer, number, terminated, truncated, valid, final):
    column = number[..., None]
    rollout = SimpleNamespace(
        **{"obs": {"actor": column}, "final_obs": {"actor": final[..., None]}},
        **{"action": column, "reward": number, "valid": valid},
        **{"terminated": terminated, "truncated": truncated},
    )
    return buffer.add(rollout)


draw = quick(lambda buffer: buffer.sample(jax.random.key(0), 400, N))


@pytest.mark.parametrize(("seed", "rollouts"), [(0, 1), (1, 2), (2, 9), (3, 10)])
def test_a_sample_is_the_next_steps_of_one_episode_and_every_recent_step_is_drawn(seed, rollouts):
    number, kind, final = history(seed, rollouts)
    buffer = ReplayBuffer.empty({"actor": np.zeros((WORLDS, 1))}, 1, 4 * TIME * WORLDS)
    parts = (
        number,
        kind == "terminated",
        np.isin(kind, ["truncated", "fault"]),
        kind != "fault",
        final,
    )
    for rollout in zip(*(np.split(part, rollouts) for part in parts), strict=True):
        buffer = add(buffer, *rollout)
    samples = jax.device_get(draw(buffer))
    for index, world in np.argwhere(samples.steps > 0):
        one = jax.tree.map(lambda leaf, at=(index, world): leaf[at], samples)
        (start,) = np.flatnonzero(number[:, world] == one.action)
        taken = []
        for time in range(start, min(start + N, len(number))):
            taken += [time] if kind[time, world] != "fault" else []
            if kind[time, world] != "on":
                break
        assert one.obs["actor"] == one.action and one.steps == len(taken)
        assert one.rewards.tolist() == [*number[taken, world], *[0] * (N - len(taken))]
        assert one.terminated == (kind[taken[-1], world] == "terminated")
        assert one.terminated or one.next_obs["actor"] == final[taken[-1], world]
    drawn, recent = set(samples.action[samples.steps > 0].ravel()), slice(-2 * TIME, None)
    assert set(number[recent][kind[recent] != "fault"]) <= drawn
    assert not drawn & {*number[kind == "fault"], *number[: -4 * TIME].ravel()}
