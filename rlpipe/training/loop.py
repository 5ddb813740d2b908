"""The training loop."""

import contextlib
import threading
import time

import jax

from rlpipe.learn.rollout import Rollout
from rlpipe.runs.metrics import Row
from rlpipe.training.clock import Clock
from rlpipe.training.collapse_guard import CollapseGuard
from rlpipe.training.evaluator import Evaluator
from rlpipe.training.finish import finish
from rlpipe.training.guards import NumberGuards
from rlpipe.training.iteration import TrainState
from rlpipe.training.probes import Probes
from rlpipe.training.progress import Progress
from rlpipe.training.pruning import Pruning
from rlpipe.training.runaway_guard import RunawayGuard
from rlpipe.training.schedule import EXTENSION
from rlpipe.training.session import Session

STATUS_EVERY_S = 1


def train(session: Session, stop: threading.Event) -> bool:
    """Go on until the run is done, which gives True, or until `stop` is set or it is pruned."""
    config, folder = session.config, session.folder
    collapse, probes = CollapseGuard(session), Probes(session)
    numbers = NumberGuards(session, collapse.rescue)
    progress = Progress(
        folder, session.step, config.steps, session.trainer.env, bar=not config.debug.no_jit
    )
    if session.step == 0 and config.init_from and config.eval.every:
        session.evaluate()  # what there is to lose
        session.save()
    runaway = RunawayGuard(session)
    evaluator, clock = Evaluator(session), Clock(session)
    pruning, pruned = Pruning(session), False
    stopping, told, late_scores = False, 0.0, Row()
    with contextlib.ExitStack() as stack:
        for close in (probes.close, progress.close, evaluator.flush):
            stack.callback(close)
        while session.step < config.steps and not stopping:
            before = session.state
            rollout, row = iterate(session, clock)
            probes.measure(before, rollout, row)
            try:
                numbers.inspect(before, rollout, row)
                pruning.require_metric(row)
                evaluator.score(row, forced=pruning.needs_evaluation)
                runaway.inspect(row)
                collapse.inspect(late_scores | row)
            finally:
                evaluator.log(row)
            if session.devices.leads:
                progress.show(row)
                if time.monotonic() - told > STATUS_EVERY_S:
                    told = time.monotonic()
                    folder.update_status(step=session.step)
            stopping, due, scored = session.devices.agree(
                stop.is_set(), session.saver.due, evaluator.ready
            )
            due |= stopping or session.step in (session.notes["best_step"], config.batch_steps)
            late_scores = evaluator.collect() if scored or due or pruning.is_due else {}
            if pruning.is_due:
                (pruned,) = session.devices.agree(session.devices.leads and pruning.report())
                stopping |= pruned
            if due or pruned:
                session.save()
        evaluator.collect()
    if session.step > clock.first_step:
        session.say(clock.summary())
    if not stopping:
        finish(session)
    session.heartbeat.enter("save")
    session.saver.wait()
    if session.devices.leads:
        folder.update_status(step=session.saved_step or 0 if stopping else session.step)
        if pruned or not stopping:
            pruning.conclude("pruned" if pruned else "finished")
    return not stopping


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
    session.step += session.config.batch_steps
    values = {key: float(value) for key, value in metrics.items()}
    return rollout, {"step": session.step, **values, **clock.stop()}
