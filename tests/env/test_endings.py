"""An episode has one cause of ending, however many hold at its last step."""

import pytest
from support import TINY, env_of, play


def after(name, time_out):
    return f"+task.terminations.{name}={{_target_:user_terms.after,steps:2,time_out:{time_out}}}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("terms", "counted"),
    [
        ([after("goal", True)], "goal"),
        ([after("goal", True), after("fell", False), after("sank", False)], "fell"),
    ],
)
def test_a_termination_counts_before_a_time_out_and_the_clock_last(terms, counted):
    env = env_of(*TINY, "task.episode_s=0.08", *terms, worlds=1)
    outcome = play(env, 2)[1]
    assert outcome.done[:, 0].tolist() == [False, True]
    assert outcome.terminated[1, 0] == (counted == "fell")
    assert outcome.info.causes[1, 0].tolist() == [name == counted for name in env.names.causes]
