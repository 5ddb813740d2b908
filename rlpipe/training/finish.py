"""The end of a run: its last checkpoint, score, export, video and curve."""

import jax

from rlpipe.errors import RunFailed, UserError
from rlpipe.evaluate.episodes import TEST
from rlpipe.evaluate.keeping import keep_evaluation
from rlpipe.evaluate.policies import Policy
from rlpipe.export.bundle import export
from rlpipe.render.clips import save_clip
from rlpipe.runs.heartbeat import RENDER
from rlpipe.runs.metrics import read_rows
from rlpipe.runs.plots import learning_curve
from rlpipe.training.evaluator import Evaluator
from rlpipe.training.session import Session


def finish(session: Session, evaluator: Evaluator) -> None:
    """Save, score and export the final policy. Pictures come last, so that they risk nothing."""
    config, folder, trainer = session.config, session.folder, session.trainer
    if session.saved_step != session.step:
        session.save(final=True)
    session.say("Evaluating and exporting the policy.")
    evaluator.validate()
    if session.notes["best_step"] == session.step:
        session.save()  # for its notes
    result = evaluator.evaluate(TEST)
    if not session.devices.leads:
        return
    session.heartbeat.enter("export")
    record = result.record(config, session.step, evaluator.engine)
    keep_evaluation(folder, config, trainer.env, record, result.episodes)
    folder.update_status(final_return=result.scores["return"])
    policy = Policy(trainer.algorithm, session.weights(), config.task.action_clip)
    try:
        export(trainer.env, policy, session.step, folder.model, folder.export, config.export.motors)
    except (UserError, RunFailed) as error:  # the training itself is done and saved
        folder.say(f"No export: {error}", error=True)
    if result.picture:
        shown = slice(config.task.steps(config.render.seconds))
        qpos, markers = jax.tree.map(lambda path: path[shown], result.picture)
        save_clip(folder.videos / f"step_{session.step}", config, qpos, markers)
        session.heartbeat.send(RENDER)
    learning_curve(list(read_rows(folder.metrics_file)), folder.path / "curve.png")
