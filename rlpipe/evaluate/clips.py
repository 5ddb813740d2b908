"""Saving recorded episodes as a motion clip, and plotting how well they track a clip."""

from pathlib import Path

import numpy as np

from rlpipe.robots import geometry
from rlpipe.scene.motion.clip import Skeleton, body_frames, in_heading_frame
from rlpipe.scene.scene import Scene
from rlpipe.tracking.plots import panels

MAX_CLIPS, FAILURE_BINS = 8, 40  # in the plot


def clip_arrays(scene: Scene) -> dict[str, np.ndarray]:
    """The arrays with which episodes.npz can itself be used as a clip."""
    skeleton = Skeleton(scene.model, scene.robots[0].info.base)
    return {
        "joint_names": np.array(skeleton.joint_names),
        "robot_qpos": np.array(skeleton.addresses),
    }


def plot_tracking(scene: Scene, episodes: dict[str, np.ndarray], folder: Path) -> Path | None:
    """Plot each clip's tracking error over time, and where along it episodes failed.

    Returns the plot's file, or None if the episodes follow no clip.
    """
    if scene.clip is None or "clip_frame" not in episodes:
        return None
    clip, bodies = scene.clip, geometry.subtree(scene.model, scene.robots[0].base)

    def positions(qpos: np.ndarray) -> np.ndarray:
        return in_heading_frame(*body_frames(scene.model, qpos, bodies))

    wanted, frames, lengths = positions(clip.qpos), episodes["clip_frame"], episodes["length"]
    played = clip.file[frames[:, 0]]
    files = np.unique(played)[:MAX_CLIPS]
    titles = [f"{clip.names[f]}: {what}" for f in files for what in ("error (mm)", "failures")]
    figure, axes = panels(titles, "time in the clip (s)", columns=2)
    for index, errors, failures in zip(files, axes[::2], axes[1::2], strict=True):
        own, seconds = np.flatnonzero(played == index), (clip.length[index] - 1) / clip.fps
        table = np.full((len(own), lengths[own].max() + 1), np.nan)
        for row, episode in zip(table, own, strict=True):
            steps = slice(lengths[episode] + 1)
            gaps = positions(episodes["qpos"][episode, steps]) - wanted[frames[episode, steps]]
            row[steps] = 1e3 * np.linalg.norm(gaps, axis=2).mean(axis=1)
        time = np.arange(table.shape[1]) / clip.fps
        errors.fill_between(time, np.nanmin(table, 0), np.nanmax(table, 0), alpha=0.25, lw=0)
        errors.plot(time, np.nanmean(table, 0))
        errors.set(xlim=(0, seconds), ylim=(0, None), ylabel="mean and range of the episodes")
        ends = lengths[own][episodes["terminated"][own]] / clip.fps
        failures.hist(ends, FAILURE_BINS, (0, seconds), color="C3")
        failures.set(
            xlim=(0, seconds), ylim=(0, len(own)), ylabel=f"{len(ends)} of {len(own)} episodes"
        )
        for axis in (errors, failures):
            axis.title.set_fontsize(9)
    figure.savefig(file := folder / "eval_clip.png", dpi=100)
    return file
