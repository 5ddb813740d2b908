from support import config_of

from rlpipe.launch.watchdog import Deadlines


def deadlines():
    return Deadlines(config_of("watchdog.stall_s=10", "watchdog.slowdown=5").watchdog)


def wait(watch, phase, seconds, busy):
    """Whether the phase was called stalled."""
    watch.enter(phase)
    for _ in range(seconds):
        watch.tick(1, watch.cpu_mark + busy)
        if watch.overdue:
            return True
    return False


def test_a_long_compilation_is_waited_for_but_not_an_idle_one():
    assert not wait(deadlines(), "compile", 250, busy=True)
    assert wait(deadlines(), "compile", 12, busy=False)
    assert wait(deadlines(), "compile", 400, busy=True)


def test_deadlines_follow_the_runs_own_pace():
    slow, fast = deadlines(), deadlines()
    for watch, seconds in ((slow, 30), (fast, 1)):
        assert not wait(watch, "rollout", seconds, busy=True)
        watch.enter("update")
    assert not wait(slow, "rollout", 100, busy=False)
    assert wait(fast, "rollout", 12, busy=True)
