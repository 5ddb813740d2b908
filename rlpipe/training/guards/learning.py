"""A single early warning that training is heading for a failed policy."""

import functools
import logging

from rlpipe.config.sections.task import Task
from rlpipe.config.targets import describe
from rlpipe.diagnose.trend import Trend
from rlpipe.env.terms import bind_all
from rlpipe.evaluate.task_tests import Outcome, TaskTests
from rlpipe.export.scratch import scratch_export
from rlpipe.runs.metrics import Row, read_rows
from rlpipe.runs.verdict import Problem
from rlpipe.training.session import Session

log = logging.getLogger(__name__)

TRIAL_EPISODES = 4
TRIAL_AFTER = 300  # iterations before a watch may run its test; a shorter run soon ends anyway


class LearningGuard:
    """Warns if the policy ends its episodes on purpose, or if a test's `watch` finds a problem.

    A watch is called with the `Trend`, the task, and a function that runs a few episodes of the
    test on the current policy. That function returns an outcome once per run, and otherwise None.
    """

    def __init__(self, session: Session, task: Task, tests: TaskTests) -> None:
        self.session, self.tests, budget, env = session, tests, session.budget, session.trainer.env
        sizes = budget.total_steps, budget.batch_steps, budget.rollout_steps
        self.trend = Trend(task, *sizes, env.episode_steps, env.control_dt)
        for row in read_rows(session.folder.metrics_file):
            self.trend.add(row)
        bound = bind_all("tests", tests.terms, positional=2)  # a typo raises before training
        self.watches = {
            n: t.function.watch for n, t in bound.items() if hasattr(t.function, "watch")
        }
        self.tried: set[str] = set()
        self.has_warned = False

    def inspect(self, row: Row) -> None:
        """Check one iteration's row."""
        session = self.session
        if not self.trend.add(row) or self.has_warned:
            return
        if session.step < session.budget.total_steps and (problem := self._problem()):
            self.has_warned = True
            where = f"step {session.step:,} ({self.trend.spent:.0%} of the run)"
            log.warning(f"\nWarning at {where}: {problem}")

    def _problem(self) -> Problem | None:
        problem, task = self.trend.quitting(), self.session.trainer.env.task
        for name, watch in list(self.watches.items()):
            if problem or task is None:
                break
            try:
                problem = watch(self.trend, task, functools.partial(self._try, name))
            except Exception as error:  # a faulty watch must not end the run
                del self.watches[name]
                log.info(f"task.tests.{name} cannot watch this run: {describe(error)}")
        return problem

    def _try(self, name: str) -> Outcome | None:
        session, env = self.session, self.session.trainer.env
        if name in self.tried or session.step < TRIAL_AFTER * session.budget.batch_steps:
            return None
        self.tried.add(name)
        session.heartbeat.enter("evaluate")
        with scratch_export(env, session.policy(), session.folder.model) as folder:
            outcome = self.tests._replace(episodes={name: TRIAL_EPISODES}).run(env, folder)[name]
        return outcome if isinstance(outcome, Outcome) else None
