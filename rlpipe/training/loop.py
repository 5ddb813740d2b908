"""The training loop."""

import contextlib
import threading
import time

import jax
import psutil

from rlpipe.ppo.rollout import Transition
from rlpipe.runs.metrics import Row, append_row
from rlpipe.training.collapse_guard import CollapseGuard
from rlpipe.training.finish import finish
from rlpipe.training.guards import NumberGuards
from rlpipe.training.iteration import TrainState
from rlpipe.training.probes import Probes
from rlpipe.training.progress import Progress
from rlpipe.training.session import Session

STATUS_EVERY_S = 1


def train(session: Session, stop: threading.Event) -> bool:
    """Go on until the run is done, which gives True, or until `stop` is set."""
    config, folder = session.config, session.folder
    numbers, collapse, probes = NumberGuards(session), CollapseGuard(session), Probes(session)
    progress = Progress(folder, session.step, config.steps, bar=not config.debug.no_jit)
    if session.step == 0 and config.init_from and config.eval.every:
        session.evaluate()  # what there is to lose
        session.save()
    stopping, told = False, 0.0
    with contextlib.closing(probes), contextlib.closing(progress):
        while session.step < config.steps and not stopping:
            before = session.state
            rollout, row = iterate(session)
            probes.measure(before, rollout, row)
            try:
                numbers.inspect(before, rollout, row)
                if (
                    config.eval.every
                    and session.step // config.batch_steps % config.eval.every == 0
                ):
                    row |= {f"eval/{key}": v for key, v in session.evaluate().scores.items()}
                collapse.inspect(row)
            finally:
                if session.devices.leads:
                    append_row(folder.metrics_file, row)
            if session.devices.leads:
                progress.show(row)
                if time.monotonic() - told > STATUS_EVERY_S:
                    told = time.monotonic()
                    folder.update_status(step=session.step)
            stopping, due = session.devices.agree(stop.is_set(), session.saver.due)
            if due or stopping or session.step in (session.notes["best_step"], config.batch_steps):
                session.save()
    if not stopping:
        finish(session)
    session.pulse.enter("save")
    session.saver.wait()
    if session.devices.leads:
        folder.update_status(step=session.saved_step or 0 if stopping else session.step)
    return not stopping


def iterate(session: Session) -> tuple[Transition, Row]:
    """One rollout and one update."""
    learner, pace = session.state.learner, session.trainer.pace(session.step)
    session.pulse.enter("rollout")
    began = time.perf_counter()
    experience, rollout, seen = session.programs.collect(learner, session.state.experience)
    jax.block_until_ready(experience.steps)
    session.pulse.enter("update")
    collected = time.perf_counter()
    learner, learnt = session.programs.learn(learner, rollout, pace)
    metrics = jax.device_get(seen | learnt)
    ended = time.perf_counter()
    session.pulse.enter("inspect")
    session.state = TrainState(learner, experience)
    session.step += session.config.batch_steps
    return rollout, {
        "step": session.step,
        **{key: float(value) for key, value in metrics.items()},
        "perf/steps_per_s": session.config.batch_steps / (ended - began),
        "perf/rollout_s": collected - began,
        "perf/update_s": ended - collected,
        "perf/memory_gb": psutil.Process().memory_info().rss / 1e9,
        "perf/time": time.time(),
    }
