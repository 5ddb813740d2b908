"""Keeping an evaluation in a run's folder: its scores, and its episodes and plot if it has any."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlpipe.config.schema import Config
from rlpipe.env.protocol import TrainingEnv
from rlpipe.env.task.env import TaskEnv
from rlpipe.evaluate.clip_errors import plot_along_clip
from rlpipe.evaluate.recording import Episodes, save_episodes
from rlpipe.runs.evaluations import save_evaluation
from rlpipe.runs.folder import RunFolder


def keep_evaluation(
    folder: RunFolder,
    config: Config,
    env: TrainingEnv,
    record: Mapping[str, Any],
    episodes: Episodes | None,
) -> list[Path]:
    """Gives the record's file in evaluations/, and then the further files beside eval.json."""
    files, task = [save_evaluation(folder, record)], env.unwrapped
    if episodes and config.eval.record:
        files.append(folder.path / "episodes.npz")
        save_episodes(episodes, files[0].with_suffix(".npz"), files[-1])
    elif any(files[0].parent.glob("*.npz")):  # an earlier evaluation's, which stays with its record
        (folder.path / "episodes.npz").unlink(missing_ok=True)
    if episodes and "clip_frame" in episodes and isinstance(task, TaskEnv):
        files.append(folder.path / "eval_clip.png")
        plot_along_clip(task.scene, episodes, files[-1])
        shutil.copyfile(files[-1], files[0].with_suffix(".clip.png"))
    return files
