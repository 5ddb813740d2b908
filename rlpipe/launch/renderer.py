"""The supervisor's thread that turns a run's clips into videos while training goes on."""

import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rlpipe.config.parts import VideoSettings
from rlpipe.diagnose.incidents import update_evidence
from rlpipe.render.clips import SUFFIX, UNRENDERED, render_clip
from rlpipe.runs.folder import RunFolder


class Renderer:
    """Renders each clip once. Clips that failed in an earlier start are tried once more."""

    def __init__(self, folder: RunFolder, settings: VideoSettings) -> None:
        self.folder, self.settings, self.thread = folder, settings, ThreadPoolExecutor(1)
        self.retries = self._clips(UNRENDERED) if settings.render.backend != "none" else []

    def wake(self) -> None:
        """Schedule the rendering of any new clips."""
        self.thread.submit(self._render_all)

    def close(self, finish: bool) -> None:
        """Wait for the current video, and with `finish`, render all remaining clips too."""
        if finish:
            self.wake()
        self.thread.shutdown(cancel_futures=not finish)
        for report in self.folder.incidents.glob("*/report.md") if finish else []:
            if any((report.parent / name).exists() for name in ("world.mp4", f"world{UNRENDERED}")):
                update_evidence(report.parent)  # a report may have been filed during the rendering

    def _clips(self, suffix: str) -> list[Path]:
        folder = self.folder
        return sorted([*folder.videos.glob(f"*{suffix}"), *folder.incidents.glob(f"*/*{suffix}")])

    def _render_all(self) -> None:
        folder, retries, self.retries = self.folder, self.retries, []
        for clip in retries + self._clips(SUFFIX):
            video = f"{clip.parent.name}/{clip.name.partition('.')[0]}.mp4"
            try:
                if self.settings.render.backend != "none":
                    folder.say(f"Rendering {video}.")
                render_clip(clip, folder.model, self.settings)
                update_evidence(clip.parent)
            except Exception as error:  # nobody waits for this thread's result
                folder.log(traceback.format_exc())
                folder.say(
                    f"{video} was not made; nothing else is affected. "
                    f"{type(error).__name__}: {error}. train.log has the details.",
                    error=True,
                )
