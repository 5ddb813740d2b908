"""Saving an evaluation in a run's folder: its scores, and its episodes and plot if it has any."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlpipe.env.training_env import TrainingEnv
from rlpipe.evaluate.clips import plot_tracking
from rlpipe.evaluate.recording import Episodes, save_episodes
from rlpipe.runs.evaluations import save_evaluation
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.verdict import tests_of
from rlpipe.tracking.plots import success_curves


def keep_evaluation(
    folder: RunFolder,
    env: TrainingEnv,
    record: Mapping[str, Any],
    episodes: Episodes | None,
    keep_episodes: bool,
) -> list[Path]:
    """Save an evaluation. Returns its file in evaluations/, then any others beside eval.json."""
    files = [save_evaluation(folder, record)]
    if episodes and keep_episodes:
        files.append(folder.path / "episodes.npz")
        save_episodes(episodes, files[0].with_suffix(".npz"), files[-1])
    elif any(files[0].parent.glob("*.npz")):  # stale, and evaluations/ still has its copy
        (folder.path / "episodes.npz").unlink(missing_ok=True)
    if episodes and env.scene and (plot := plot_tracking(env.scene, episodes, folder.path)):
        files.append(plot)
        shutil.copyfile(plot, files[0].with_suffix(".clip.png"))
    tests = tests_of(record)
    if curves := {name: test["curves"] for name, test in tests.items() if "curves" in test}:
        files.append(folder.path / "eval_success.png")
        success_curves(curves, files[-1])
        shutil.copyfile(files[-1], files[0].with_suffix(".success.png"))
    return files
