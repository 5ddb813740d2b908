"""The end of a run: its last checkpoint, score, export, tests, video and curve."""

import logging
from pathlib import Path

import jax

from rlpipe.config.parts import VideoSettings
from rlpipe.config.schema import Export
from rlpipe.diagnose.trend import Trend
from rlpipe.errors import RunFailed, UserError
from rlpipe.evaluate.episodes import TEST
from rlpipe.evaluate.records import keep_evaluation
from rlpipe.evaluate.task_tests import TaskTests, judged
from rlpipe.export.bundle import export
from rlpipe.export.readme import write_readme
from rlpipe.render.clips import save_clip
from rlpipe.runs.metrics import read_rows
from rlpipe.system.heartbeat import RENDER
from rlpipe.tracking.plots import learning_curve
from rlpipe.training.evaluator import Evaluator
from rlpipe.training.session import Session

log = logging.getLogger(__name__)


def finish(
    session: Session,
    evaluator: Evaluator,
    trend: Trend,
    tests: TaskTests,
    settings: Export,
    video: VideoSettings,
) -> None:
    """Save, score, export and test the policy. The video and plot come last, as they may fail."""
    folder, env = session.folder, session.trainer.env
    if session.saved_step != session.step:
        session.save(final=True)
    log.info("Evaluating and exporting the policy.")
    evaluator.validate()
    if session.notes["best_step"] == session.step:
        session.save()  # to record in its notes that it is the best
    result = evaluator.evaluate(TEST)
    if not session.devices.leads:
        return
    exported, outcomes = _export(session, settings), {}
    if tests.episodes:
        log.info("Testing the export in plain MuJoCo.")
        session.heartbeat.enter("evaluate")
        outcomes = tests.run(env, exported)
    record = result.record(session.step)
    record |= judged(outcomes, trend.quitting())
    keep_evaluation(folder, env, record, result.episodes, evaluator.settings.record)
    if exported:
        write_readme(exported, folder)  # now with the scores
    folder.update_status(final_return=result.scores["return"], verdict=record["verdict"])
    if result.picture:
        picture = jax.tree.map(lambda path: path[: video.steps], result.picture)
        save_clip(folder.videos / f"step_{session.step}", video, *picture)
        session.heartbeat.send(RENDER)
    learning_curve(list(read_rows(folder.metrics_file)), folder.path / "curve.png")


def _export(session: Session, settings: Export) -> Path | None:
    """Export the policy. Returns the export's folder, or None if that failed."""
    folder, env = session.folder, session.trainer.env
    session.heartbeat.enter("export")
    policy = session.policy()
    try:
        export(env, policy, session.step, folder.model, folder.export, settings.motors, folder)
    except (UserError, RunFailed) as error:  # the training itself is done and saved
        log.warning(f"No export: {error}")
        return None
    return folder.export
