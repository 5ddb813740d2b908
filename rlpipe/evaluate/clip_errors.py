"""How well recorded episodes follow their clip, and where along it they fail."""

from pathlib import Path

import numpy as np

from rlpipe.evaluate.recording import Episodes
from rlpipe.robots import geometry
from rlpipe.scene.motion.clip import body_frames, in_heading_frame
from rlpipe.scene.scene import Scene
from rlpipe.tracking.plots import panels

SHOWN, BARS = 8, 40  # clips; bins of the failures


def plot_along_clip(scene: Scene, episodes: Episodes, file: Path) -> None:
    """For each clip, the bodies' error over its time, and the episodes that ended early."""
    clip, bodies = scene.clip, geometry.subtree(scene.model, scene.robots[0].base)
    assert clip
    wanted = in_heading_frame(*body_frames(scene.model, clip.qpos, bodies))
    frames, lengths = episodes["clip_frame"], episodes["length"]
    played = clip.file[frames[:, 0]]
    files = np.unique(played)[:SHOWN]
    titles = [f"{clip.names[f]}: {what}" for f in files for what in ("error (mm)", "failures")]
    figure, axes = panels(titles, "time in the clip (s)", columns=2)
    for index, errors, failures in zip(files, axes[::2], axes[1::2], strict=True):
        own, seconds = np.flatnonzero(played == index), (clip.length[index] - 1) / clip.fps
        table = np.full((len(own), lengths[own].max() + 1), np.nan)
        for row, episode in zip(table, own, strict=True):
            steps = slice(lengths[episode] + 1)
            places = in_heading_frame(
                *body_frames(scene.model, episodes["qpos"][episode, steps], bodies)
            )
            row[steps] = 1e3 * np.linalg.norm(places - wanted[frames[episode, steps]], axis=2).mean(
                1
            )
        time = np.arange(table.shape[1]) / clip.fps
        errors.fill_between(time, np.nanmin(table, 0), np.nanmax(table, 0), alpha=0.25, lw=0)
        errors.plot(time, np.nanmean(table, 0))
        errors.set(xlim=(0, seconds), ylim=(0, None), ylabel="mean and range of the episodes")
        ends = lengths[own][episodes["terminated"][own]] / clip.fps
        failures.hist(ends, BARS, (0, seconds), color="C3")
        failures.set(
            xlim=(0, seconds), ylim=(0, len(own)), ylabel=f"{len(ends)} of {len(own)} episodes"
        )
        for axis in (errors, failures):
            axis.title.set_fontsize(9)
    figure.savefig(file, dpi=100)
