"""The training loop: `Loop.run`. The rollout and the update themselves are in iteration.py."""

import contextlib
import logging
import threading
import time
from dataclasses import dataclass

import jax

from rlpipe.learn.rollout import Rollout
from rlpipe.runs.metrics import Row
from rlpipe.training.early_stopping import EarlyStopping
from rlpipe.training.evaluator import Evaluator
from rlpipe.training.guards.collapse import CollapseGuard
from rlpipe.training.guards.learning import LearningGuard
from rlpipe.training.guards.numbers import NumberGuards
from rlpipe.training.guards.runaway import RunawayGuard
from rlpipe.training.iteration import TrainState
from rlpipe.training.probes import Probes
from rlpipe.training.progress import Progress
from rlpipe.training.schedule import EXTENSION, logged_values
from rlpipe.training.session import Session
from rlpipe.training.timing import Clock

log = logging.getLogger(__name__)

STATUS_EVERY_S = 1


@dataclass
class Loop:
    """The iterations of one start of a run, and what the host does between them."""

    session: Session
    evaluator: Evaluator
    numbers: NumberGuards
    runaway: RunawayGuard
    collapse: CollapseGuard
    learning: LearningGuard
    probes: Probes
    early_stopping: EarlyStopping
    stop: threading.Event

    def __post_init__(self) -> None:
        self.clock = Clock(self.session)
        self.late_scores = Row()  # of the background evaluation that has just finished
        self.status_written = 0.0  # time.monotonic()

    def run(self, bar: bool) -> bool:
        """Iterate until `total_steps`. Returns whether the run was stopped or pruned.

        With `bar`, a terminal gets a progress bar instead of lines.
        """
        session, budget, stopping = self.session, self.session.budget, False
        sizes = session.step, budget.total_steps, budget.rollout_steps
        progress = Progress(session.trainer.env, *sizes, bar)
        with contextlib.closing(self.probes), contextlib.closing(progress):
            while session.step < budget.total_steps and not stopping:
                before = session.state
                rollout, row = self._iterate()
                self._check_and_log(before, rollout, row)
                if session.devices.leads:
                    progress.show(row)
                    self.learning.inspect(row)
                    self._update_status()
                stopping = self._should_stop()
                self._save_if_due(stopping)
        if session.step > self.clock.first_step:
            log.info(self.clock.summary())
        return stopping

    def _iterate(self) -> tuple[Rollout, Row]:
        """One rollout and one update. The host waits only once both are queued on the device."""
        session, learner = self.session, self.session.state.learner
        schedule = session.trainer.schedule(session.step, session.notes.get(EXTENSION))
        self.clock.start_rollout()
        experience, rollout, metrics = session.programs.collect(learner, session.state.experience)
        self.clock.watch(experience.steps)
        learner, update_metrics = session.programs.learn(learner, rollout, schedule)
        values = {key: float(v) for key, v in jax.device_get(metrics | update_metrics).items()}
        for schedules in (session.trainer.task_schedules, session.trainer.learning_schedules):
            values |= logged_values(schedules, session.step)
        session.state = TrainState(learner, experience)
        session.step += session.budget.batch_steps
        return rollout, {"step": session.step, **values, **self.clock.stop()}

    def _check_and_log(self, before: TrainState, rollout: Rollout, row: Row) -> None:
        """Run the guards and any evaluation that is due. The row is logged even if they raise."""
        evaluator, required = self.evaluator, self.early_stopping.needs_evaluation
        evaluates = evaluator.is_due or required
        self.probes.measure(before, rollout, row)
        try:
            self.numbers.inspect(before, rollout, row)
            self.early_stopping.require_metric(row)
            if evaluates and not evaluator.host:
                row |= evaluator.validate()
            self.runaway.inspect(row)
            self.collapse.inspect(self.late_scores | row)
            if evaluates and evaluator.host:
                evaluator.start(row, required)
        finally:
            evaluator.log(row)

    def _update_status(self) -> None:
        if time.monotonic() - self.status_written > STATUS_EVERY_S:
            self.status_written = time.monotonic()
            self.session.folder.update_status(step=self.session.step)

    def _should_stop(self) -> bool:
        """Collect background evaluations, and decide whether a signal or pruning ends the run."""
        session, evaluator = self.session, self.evaluator
        (stopping,) = session.devices.agree(self.stop.is_set())
        self.late_scores = evaluator.collect(
            wait=stopping or session.step >= session.budget.total_steps
        )
        stopping |= self.early_stopping.check(evaluator.logged_step)
        if stopping:
            evaluator.collect(wait=True)
        return stopping

    def _save_if_due(self, stopping: bool) -> None:
        """Save on the timer, at a stop, at a new best score, and after the first iteration."""
        session = self.session
        (due,) = session.devices.agree(session.saver.due)
        due |= stopping or session.step in (session.notes["best_step"], session.budget.batch_steps)
        if due and not self.evaluator.pending:
            session.save()
