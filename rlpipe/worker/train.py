"""Putting the training loop together from a config, and running it to the end."""

import contextlib
import threading

from rlpipe.assemble import evaluation_env, start_host_player, task_tests
from rlpipe.config.schema import Config
from rlpipe.evaluate.episodes import Player
from rlpipe.search.pruning import Pruning
from rlpipe.training.evaluator import Evaluator
from rlpipe.training.finish import finish
from rlpipe.training.guards.collapse import CollapseGuard
from rlpipe.training.guards.learning import LearningGuard
from rlpipe.training.guards.numbers import NumberGuards
from rlpipe.training.guards.runaway import RunawayGuard
from rlpipe.training.loop import Loop
from rlpipe.training.probes import Probes
from rlpipe.training.session import Session


def train(session: Session, config: Config, stop: threading.Event) -> bool:
    """Train to `total_steps`, then score and export. Returns False if stopped or pruned before."""
    pruning, tests = Pruning(session), task_tests(config, session.trainer.algorithm)
    with contextlib.closing(_evaluator(session, config)) as evaluator:
        if session.step == 0 and config.init_from and config.eval.every:
            evaluator.validate()  # the warm start's score, against which a collapse is measured
            session.save()
        collapse = CollapseGuard(session, config.guards)
        loop = Loop(
            session=session,
            evaluator=evaluator,
            numbers=NumberGuards(
                session, config.environment, config.video, config.debug.stop_on_nan, collapse.rescue
            ),
            runaway=RunawayGuard(session, config.guards.value_runaway),
            collapse=collapse,
            learning=LearningGuard(session, config.task, tests),
            probes=Probes(session, config.debug, config.environment, config.workload),
            early_stopping=pruning,
            stop=stop,
        )
        stopped = loop.run(bar=not config.debug.no_jit)
        if not stopped:
            finish(session, evaluator, loop.learning.trend, tests, config.export, config.video)
    session.heartbeat.enter("save")
    session.saver.wait()
    if session.devices.leads:
        session.folder.update_status(step=(session.saved_step or 0) if stopped else session.step)
        if pruning.pruned or not stopped:
            pruning.conclude("pruned" if pruning.pruned else "finished")
    return not stopped


def _evaluator(session: Session, config: Config) -> Evaluator:
    folder, background = session.folder, config.eval.background
    if background is None:  # a user's own environment need not run on a CPU
        background = config.device == "gpu" and not config.task.make

    def make_player() -> Player:
        env = evaluation_env(config, folder.model, folder.linked, config.eval.episodes)
        return Player(env, session.trainer.algorithm, config.physics.engine)

    host = start_host_player(config, folder.model, folder.linked) if background else None
    return Evaluator(session, config.eval, config.watchdog.stall_s, make_player, host)
