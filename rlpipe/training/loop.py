"""The training loop."""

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


def train(session: Session, stop: threading.Event, pruning: EarlyStopping) -> bool:
    """Go on until the run is done, which gives True, or until `stop` is set or it is pruned."""
    learning = LearningGuard(session)
    with contextlib.closing(Evaluator(session)) as evaluator:
        if session.step == 0 and session.config.init_from and session.config.eval.every:
            evaluator.validate()  # what there is to lose
            session.save()
        stopped = _iterate_until_done(session, evaluator, pruning, learning, stop)
        if not stopped:
            finish(session, evaluator, learning.trend)
    session.heartbeat.enter("save")
    session.saver.wait()
    if session.devices.leads:
        session.folder.update_status(step=session.saved_step or 0 if stopped else session.step)
        if pruning.pruned or not stopped:
            pruning.conclude("pruned" if pruning.pruned else "finished")
    return not stopped


def _iterate_until_done(
    session: Session,
    evaluator: Evaluator,
    pruning: EarlyStopping,
    learning: LearningGuard,
    stop: threading.Event,
) -> bool:
    """Gives whether the run was stopped or pruned."""
    config, folder = session.config, session.folder
    collapse, runaway, probes = CollapseGuard(session), RunawayGuard(session), Probes(session)
    numbers, clock = NumberGuards(session, collapse.rescue), Clock(session)
    progress = Progress(
        folder, session.step, config.steps, session.trainer.env, bar=not config.debug.no_jit
    )
    stopping, told, late_scores = False, 0.0, Row()
    with contextlib.closing(probes), contextlib.closing(progress):
        while session.step < config.steps and not stopping:
            before = session.state
            rollout, row = iterate(session, clock)
            probes.measure(before, rollout, row)
            evaluates = evaluator.is_due or pruning.needs_evaluation
            try:
                numbers.inspect(before, rollout, row)
                pruning.require_metric(row)
                if evaluates and not evaluator.host:
                    row |= evaluator.validate()
                runaway.inspect(row)
                collapse.inspect(late_scores | row)
                if evaluates and evaluator.host:
                    evaluator.start(row, required=pruning.needs_evaluation)
            finally:
                evaluator.log(row)
            if session.devices.leads:
                progress.show(row)
                learning.inspect(row)
                if time.monotonic() - told > STATUS_EVERY_S:
                    told = time.monotonic()
                    folder.update_status(step=session.step)
            (stopping,) = session.devices.agree(stop.is_set())
            late_scores = evaluator.collect(wait=stopping or session.step >= config.steps)
            stopping |= pruning.check(evaluator.logged_step)
            if stopping:
                evaluator.collect(wait=True)
            (due,) = session.devices.agree(session.saver.due)
            due |= stopping or session.step in (session.notes["best_step"], config.batch_steps)
            if due and not evaluator.pending:
                session.save()
    if session.step > clock.first_step:
        log.info(clock.summary())
    return stopping


def iterate(session: Session, clock: Clock) -> tuple[Rollout, Row]:
    """One rollout and one update. The host waits once, when both have been handed to the device."""
    learner = session.state.learner
    schedule = session.trainer.schedule(session.step, session.notes.get(EXTENSION))
    clock.start_rollout()
    experience, rollout, seen = session.programs.collect(learner, session.state.experience)
    clock.watch(experience.steps)
    learner, learnt = session.programs.learn(learner, rollout, schedule)
    metrics = jax.device_get(seen | learnt)
    session.state = TrainState(learner, experience)
    values = {key: float(value) for key, value in metrics.items()}
    values |= logged_values(session.config, session.step)
    session.step += session.config.batch_steps
    return rollout, {"step": session.step, **values, **clock.stop()}
