"""Video clips: poses and markers saved for rendering. These are not the motion clips of a task."""

import logging
from pathlib import Path

import numpy as np

from rlpipe.config.parts import VideoSettings
from rlpipe.render.backends import NoRenderer, run_with_gl

log = logging.getLogger(__name__)

SUFFIX = ".clip.npz"
UNRENDERED = ".unrendered.npz"  # a clip whose rendering has failed


def save_clip(
    stem: Path,
    settings: VideoSettings,
    qpos: np.ndarray,
    markers: dict[str, np.ndarray],
    images: dict[str, np.ndarray] | None = None,
    mocap: np.ndarray | None = None,
    speed: float = 1,
) -> Path:
    """Save poses, markers and images, given for each control step, at the video's frame rate.

    A marker is a point, a disc, an arrow or a pose. `speed` is the playback speed relative to real
    time. Returns the clip's file.
    """
    step = speed / settings.render.fps / settings.control_dt
    frames = (np.arange(max(1, round(len(qpos) / step))) * step + 1e-9).astype(int)
    arrays = {"qpos": qpos[frames]} | ({} if mocap is None else {"mocap": mocap[frames]})
    arrays |= {f"image.{name}": image[frames] for name, image in (images or {}).items()}
    for name, path in markers.items():
        style = settings.markers[name]
        arrays |= {
            f"marker.{name}": path[frames],
            f"style.{name}": np.append(style.rgba, style.size),
        }
    stem.parent.mkdir(parents=True, exist_ok=True)
    file = stem.with_name(stem.name + SUFFIX)
    draft = file.with_suffix(".draft")  # so that the renderer never reads a partial file
    with draft.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **arrays)
    return draft.replace(file)


def render_clip(
    clip: Path, model: Path, settings: VideoSettings, suffix: str = ".mp4"
) -> Path | None:
    """Render an mp4, or a png that shows the colliders. A failure is logged, and returns None.

    The clip of a video that fails is kept, for another try.
    """
    stem, render = clip.name.removesuffix(SUFFIX).removesuffix(UNRENDERED), settings.render
    output = clip.with_name(stem + suffix)
    if render.backend == "none":
        clip.unlink()
        return None
    arguments = [str(clip), str(model), str(output), render.model_dump_json()]
    timeout_s = max(settings.stall_s, 60) + 2 * render.fps * render.seconds
    try:
        run_with_gl(render.backend, arguments, timeout_s)
    except NoRenderer as error:
        kept = ""
        if suffix == ".png":
            clip.unlink()
        else:
            kept = f" Its poses are kept in {clip.replace(clip.with_name(stem + UNRENDERED))}."
        log.warning(f"{output.name} was not made; nothing else is affected.{kept} {error}")
        return None
    clip.unlink()
    clip.with_name(stem + UNRENDERED).unlink(missing_ok=True)
    return output
