"""The training loop: `_Loop.run`. The rollout and the update themselves are in iteration.py."""

import contextlib
import logging
import threading
import time

import jax

from rlpipe.learn.rollout import Rollout
from rlpipe.runs.metrics import Row
from rlpipe.training.early_stopping import EarlyStopping
from rlpipe.training.evaluator import Evaluator
from rlpipe.training.finish import finish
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


def train(session: Session, stop: threading.Event, early_stopping: EarlyStopping) -> bool:
    """Train to `total_steps`, then score and export. Returns False if stopped or pruned before."""
    with contextlib.closing(Evaluator(session)) as evaluator:
        if session.step == 0 and session.config.init_from and session.config.eval.every:
            evaluator.validate()  # the warm start's score, against which a collapse is measured
            session.save()
        loop = _Loop(session, evaluator, early_stopping, stop)
        stopped = loop.run()
        if not stopped:
            finish(session, evaluator, loop.learning.trend)
    session.heartbeat.enter("save")
    session.saver.wait()
    if session.devices.leads:
        session.folder.update_status(step=(session.saved_step or 0) if stopped else session.step)
        if early_stopping.pruned or not stopped:
            early_stopping.conclude("pruned" if early_stopping.pruned else "finished")
    return not stopped


class _Loop:
    """The iterations of one start of a run, and what the host does between them."""

    def __init__(
        self,
        session: Session,
        evaluator: Evaluator,
        early_stopping: EarlyStopping,
        stop: threading.Event,
    ) -> None:
        self.session, self.evaluator = session, evaluator
        self.early_stopping, self.stop = early_stopping, stop
        self.collapse, self.runaway = CollapseGuard(session), RunawayGuard(session)
        self.numbers = NumberGuards(session, self.collapse.rescue)
        self.learning = LearningGuard(session)
        self.probes, self.clock = Probes(session), Clock(session)
        config, bar = session.config, not session.config.debug.no_jit
        env, total = session.trainer.env, config.steps
        self.progress = Progress(env, session.step, total, config.rollout_steps, bar)
        self.late_scores = Row()  # of the background evaluation that has just finished
        self.status_written = 0.0  # time.monotonic()

    def run(self) -> bool:
        """Iterate until `total_steps`. Returns whether the run was stopped or pruned."""
        session, stopping = self.session, False
        with contextlib.closing(self.probes), contextlib.closing(self.progress):
            while session.step < session.config.steps and not stopping:
                before = session.state
                rollout, row = self._iterate()
                self._check_and_log(before, rollout, row)
                if session.devices.leads:
                    self._show(row)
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
        values |= logged_values(session.trainer.config.schedules, session.step)
        session.state = TrainState(learner, experience)
        session.step += session.config.batch_steps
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

    def _show(self, row: Row) -> None:
        self.progress.show(row)
        self.learning.inspect(row)
        if time.monotonic() - self.status_written > STATUS_EVERY_S:
            self.status_written = time.monotonic()
            self.session.folder.update_status(step=self.session.step)

    def _should_stop(self) -> bool:
        """Collect background evaluations, and decide whether a signal or pruning ends the run."""
        session, evaluator = self.session, self.evaluator
        (stopping,) = session.devices.agree(self.stop.is_set())
        self.late_scores = evaluator.collect(wait=stopping or session.step >= session.config.steps)
        stopping |= self.early_stopping.check(evaluator.logged_step)
        if stopping:
            evaluator.collect(wait=True)
        return stopping

    def _save_if_due(self, stopping: bool) -> None:
        """Save on the timer, at a stop, at a new best score, and after the first iteration."""
        session = self.session
        (due,) = session.devices.agree(session.saver.due)
        due |= stopping or session.step in (session.notes["best_step"], session.config.batch_steps)
        if due and not self.evaluator.pending:
            session.save()
