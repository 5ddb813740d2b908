"""`rlpipe play`."""

import os
import sys
from pathlib import Path

from rlpipe.cli.inspection import opened_run, results_folder
from rlpipe.cli.request import Request
from rlpipe.cli.training_config import training_config
from rlpipe.config.schema import Config
from rlpipe.config.validate import updated
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch.environment import jax_environment
from rlpipe.launch.prepare import planned
from rlpipe.render.backends import has_display
from rlpipe.render.clips import render_clip, save_clip
from rlpipe.render.mjpython import restart_under_mjpython
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.runs.folder import RunFolder

ENDLESS_STEPS = 2**29


def run(request: Request) -> int:
    """Film or show a run's policy, or a dummy agent."""
    config, origin = training_config(request.overrides, request.sources)
    restart_under_mjpython(config.play.viewer)
    if config.agent != "policy" and not (config.exp_dir and RunFolder(config.exp_dir).holds_run()):
        with planned(config, origin.run) as plan:
            os.environ.update(jax_environment(plan.config))
            place = Path(config.exp_dir or f"outputs/play/{config.task.name}-{config.robot.name}")
            RunFolder(place).note_preview()
            _play(plan.config, plan.model, None, place, place / "videos" / config.agent)
        return 0
    with opened_run(request) as subject:
        checkpoint = subject.checkpoint() if config.agent == "policy" else None
        stem = results_folder(subject.folder).videos / (
            f"play_{checkpoint.step}" if checkpoint else config.agent
        )
        _play(subject.config, subject.model, checkpoint, subject.rival(), stem)
    return 0


def _play(
    config: Config, model: Path, checkpoint: Checkpoint | None, rival: Path, stem: Path
) -> None:
    if config.task.make:
        raise UserError(
            "play draws rlpipe's own scenes, and task.make builds another. Step it with "
            "rlpipe.make_env and rlpipe.load_policy, and draw it with the environment's own tools."
        )
    viewer = config.play.viewer
    if viewer == "auto":
        viewer = "window" if has_display() and sys.stdout.isatty() else "video"
    if viewer == "window" and not has_display():
        raise UserError("play.viewer=window needs a display. Use play.viewer=browser or video.")
    if viewer == "video" and config.render.backend == "none":
        raise UserError("render=none makes no video. Use render=auto, or play.viewer=browser.")
    print(f"Compiling the simulation for agent={config.agent}.", flush=True)
    from rlpipe.evaluate.runner import PolicyRunner
    from rlpipe.render.browser import show_in_browser
    from rlpipe.render.window import show_in_window

    if viewer != "video":  # a watched episode has no time limit
        config = updated(config, {"task.episode_s": ENDLESS_STEPS * config.task.control_dt})
    runner = PolicyRunner.of(config, model, checkpoint, rival, worlds=1)
    if viewer == "window":
        show_in_window(runner.live())
    elif viewer == "browser":
        show_in_browser(runner.live(), config.play.port, _title(config, checkpoint))
    else:
        video = render_clip(save_clip(stem, config, *runner.film()), model, config, print)
        if not video:
            raise RunFailed("There is no video. play.viewer=browser needs no renderer.")
        print(f"Wrote {video}\nTo steer it live, add play.viewer=browser or play.viewer=window.")


def _title(config: Config, checkpoint: Checkpoint | None) -> str:
    subject = f"{config.task.name} with {config.robot.name}"
    if checkpoint is None:
        return f"{subject}: agent={config.agent}"
    name = config.name or checkpoint.path.resolve().parents[1].name
    return f"{name}: {subject}, step {checkpoint.step:,}"
