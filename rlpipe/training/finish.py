"""The end of a run: its last checkpoint, score, export, tests, video and curve."""

import logging
from pathlib import Path

import jax

from rlpipe.diagnose.trend import Trend
from rlpipe.errors import RunFailed, UserError
from rlpipe.evaluate.episodes import TEST
from rlpipe.evaluate.policies import Policy
from rlpipe.evaluate.records import keep_evaluation
from rlpipe.evaluate.task_tests import judged, planned_tests, run_tests
from rlpipe.export.bundle import export
from rlpipe.export.readme import write_readme
from rlpipe.render.clips import save_clip
from rlpipe.runs.metrics import read_rows
from rlpipe.system.heartbeat import RENDER
from rlpipe.tracking.plots import learning_curve
from rlpipe.training.evaluator import Evaluator
from rlpipe.training.session import Session

log = logging.getLogger(__name__)


def finish(session: Session, evaluator: Evaluator, trend: Trend) -> None:
    """Save, score, export and test the policy. The video and plot come last, as they may fail."""
    config, folder, trainer = session.config, session.folder, session.trainer
    if session.saved_step != session.step:
        session.save(final=True)
    log.info("Evaluating and exporting the policy.")
    evaluator.validate()
    if session.notes["best_step"] == session.step:
        session.save()  # for its notes
    result = evaluator.evaluate(TEST)
    if not session.devices.leads:
        return
    exported, outcomes = _export(session), {}
    if tests := planned_tests(config):
        log.info("Testing the export in plain MuJoCo.")
        session.heartbeat.enter("evaluate")
        outcomes = run_tests(config, trainer.env, exported, tests)
    record = result.record(config, session.step, evaluator.engine)
    record |= judged(outcomes, trend.quitting())
    keep_evaluation(folder, config, trainer.env, record, result.episodes)
    if exported:
        write_readme(exported, folder)  # now with the scores
    folder.update_status(final_return=result.scores["return"], verdict=record["verdict"])
    if result.picture:
        shown = slice(config.task.steps(config.render.seconds))
        picture = jax.tree.map(lambda path: path[shown], result.picture)
        save_clip(folder.videos / f"step_{session.step}", config, *picture)
        session.heartbeat.send(RENDER)
    learning_curve(list(read_rows(folder.metrics_file)), folder.path / "curve.png")


def _export(session: Session) -> Path | None:
    """Export the policy. Returns the export's folder, or None if that failed."""
    config, folder, trainer = session.config, session.folder, session.trainer
    session.heartbeat.enter("export")
    policy = Policy(trainer.algorithm, session.weights(), config.task.action_clip)
    try:
        export(
            trainer.env,
            policy,
            session.step,
            folder.model,
            folder.export,
            config.export.motors,
            folder,
        )
    except (UserError, RunFailed) as error:  # the training itself is done and saved
        log.warning(f"No export: {error}")
        return None
    return folder.export
