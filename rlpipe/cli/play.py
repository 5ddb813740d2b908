"""`rlpipe play`: record a video, or open a viewer."""

import math
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rlpipe.cli.inspection import opened_run, results_folder
from rlpipe.config.schema import Config
from rlpipe.config.validate import updated
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch.environment import jax_environment
from rlpipe.prepare.base_config import last_value, training_config
from rlpipe.prepare.folder import planned
from rlpipe.prepare.linked_files import find_linked
from rlpipe.prepare.request import Request
from rlpipe.render.backends import has_display
from rlpipe.render.clips import render_clip, save_clip
from rlpipe.render.live import Live, replay
from rlpipe.render.mjpython import restart_under_mjpython
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.runs.folder import Origin, RunFolder
from rlpipe.scene.scene import Scene, open_scene
from rlpipe.scene.store import load_description

if TYPE_CHECKING:
    from rlpipe.evaluate.runner import PolicyRunner

ENDLESS_STEPS = 2**29


def run(request: Request) -> int:
    """Record or show a run's policy, a zero or random agent, or the task's motion clip."""
    restart_under_mjpython(last_value(request.overrides, "play.viewer") or "auto")
    has_run = request.exp_dir and RunFolder(request.exp_dir).holds_run()
    # Only the config of a stored run knows all the keys that may be given for it.
    if not has_run and (request.names("agent") or request.sources.top_file):
        config, origin = training_config(request.overrides, request.sources)
        if config.agent != "policy":
            _play_without_run(config, origin)
            return 0
    with opened_run(request, reads_typed=True) as opened:
        config, videos = opened.config, results_folder(opened.folder).videos
        checkpoint = opened.checkpoint() if config.agent == "policy" else None
        stem = videos / (f"play_{checkpoint.step}" if checkpoint else config.agent)
        _play(config, opened.model, checkpoint, opened.linked(), stem)
    return 0


def _play_without_run(config: Config, origin: Origin) -> None:
    with planned(config, origin.run, origin.typed, trains=False) as plan:
        for line in load_description(plan.model).clips:
            print(line)
        os.environ.update(jax_environment(plan.config))
        default = f"outputs/play/{config.task.name}-{config.robot.name}"
        place = Path(config.exp_dir or default).expanduser()
        RunFolder(place).note_preview()
        linked = find_linked(config.task.links, origin, "latest")
        _play(plan.config, plan.model, None, linked, place / "videos" / config.agent)


def _play(
    config: Config, model: Path, checkpoint: Checkpoint | None, linked: dict[str, Path], stem: Path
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
    from rlpipe.render.browser import show_in_browser
    from rlpipe.render.window import show_in_window

    source = (
        _Playback(open_scene(model, config.environment))
        if config.agent == "clip"
        else _runner(config, model, checkpoint, linked, viewer)
    )
    if viewer == "window":
        show_in_window(source.live())
    elif viewer == "browser":
        show_in_browser(source.live(), config.play.port, _title(config, checkpoint))
    else:
        clip = save_clip(stem, config.video, *source.film(config.video.steps))
        video = render_clip(clip, model, config.video)
        if not video:
            raise RunFailed("There is no video. play.viewer=browser needs no renderer.")
        print(f"Wrote {video}\nTo steer it live, add play.viewer=browser or play.viewer=window.")


def _runner(
    config: Config, model: Path, checkpoint: Checkpoint | None, linked: dict[str, Path], viewer: str
) -> "PolicyRunner":
    print(f"Compiling the simulation for agent={config.agent}.", flush=True)
    from rlpipe.assemble import make_runner

    if viewer != "video":  # a watched episode has no time limit
        config = updated(config, {"task.episode_s": ENDLESS_STEPS * config.task.control_dt})
    return make_runner(config, model, linked, checkpoint, worlds=1)


class _Playback:
    """Plays the task's motion clip, through the same methods as a `PolicyRunner`."""

    def __init__(self, scene: Scene) -> None:
        if scene.clip is None:
            raise UserError("agent=clip needs a clip, as in task=imitation task.clip=FILE.")
        self.scene, self.qpos = scene, scene.clip.qpos

    def film(self, steps: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        if len(self.qpos) > steps + 1:
            seconds = math.ceil(len(self.qpos) * self.scene.control_dt)
            print(f"The video shows only the clip's start. For all, add render.seconds={seconds}.")
        return self.qpos[:steps], {}

    def live(self) -> Live:
        return replay(self.scene)


def _title(config: Config, checkpoint: Checkpoint | None) -> str:
    subject = f"{config.task.name} with {config.robot.name}"
    if checkpoint is None:
        return f"{subject}: agent={config.agent}"
    name = config.name or checkpoint.path.resolve().parents[1].name
    return f"{name}: {subject}, step {checkpoint.step:,}"
