"""The end of a run: its last checkpoint, score, export, video and curve."""

import jax

from rlpipe.errors import RunFailed, UserError
from rlpipe.render.clips import save_clip
from rlpipe.runs.evaluations import save_evaluation
from rlpipe.runs.metrics import read_rows
from rlpipe.runs.plots import learning_curve
from rlpipe.runs.pulse import RENDER
from rlpipe.training.export import export
from rlpipe.training.session import Session


def finish(session: Session) -> None:
    """Save, score and export the final policy. Pictures come last, so that they risk nothing."""
    config, folder, trainer = session.config, session.folder, session.trainer
    if session.saved_step != session.step:
        session.save(final=True)
    session.say("Evaluating and exporting the policy.")
    result = session.evaluate()
    if session.notes["best_step"] == session.step:
        session.save()  # for its notes
    if not session.devices.leads:
        return
    session.pulse.enter("export")
    save_evaluation(folder, result.record(config, session.step))
    folder.update_status(final_return=result.scores["return"])
    policy = jax.device_get(session.state.learner.policy)
    try:
        export(
            trainer.arena.env, trainer.networks, policy, session.step, folder.model, folder.export
        )
    except (UserError, RunFailed) as error:  # the training itself is done and saved
        folder.say(f"No export: {error}", error=True)
    shown = slice(config.task.steps(config.render.seconds))
    markers = {name: path[shown] for name, path in result.markers.items()}
    save_clip(folder.videos / f"step_{session.step}", config, result.qpos[shown], markers)
    session.pulse.send(RENDER)
    learning_curve(list(read_rows(folder.metrics_file)), folder.path / "curve.png")
