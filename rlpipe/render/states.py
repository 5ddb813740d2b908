"""Rendering an environment's states for a script or a notebook."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from rlpipe.config.parts import VideoSettings
from rlpipe.env.protocol import EnvState
from rlpipe.env.training_env import TrainingEnv
from rlpipe.errors import RunFailed, UserError
from rlpipe.render.backends import NoRenderer, run_with_gl
from rlpipe.render.clips import save_clip
from rlpipe.render.inline import Video

MAX_STATES = 20_000


class StateRenderer:
    """Draws one world of an environment's states, with the model that is stored in a folder."""

    def __init__(self, env: TrainingEnv, settings: VideoSettings, model: Path) -> None:
        self.env, self.settings, self.model = env, settings, model
        self._picture = jax.jit(self._picture_of)

    def __call__(self, states: EnvState | Sequence[EnvState], world: int) -> Image.Image | Video:
        """An image of one state, or a video in real time of consecutive states."""
        is_still = isinstance(states, EnvState)
        listed = [states] if isinstance(states, EnvState) else list(states)
        if not self.env.scene:
            raise UserError("render draws rlpipe's own scenes, and task.make builds another.")
        if not 0 < len(listed) <= MAX_STATES or not isinstance(listed[0], EnvState):
            raise UserError(f"render takes a state, or a list of 1 to {MAX_STATES:,} states.")
        if not 0 <= world < (count := len(listed[0].worlds.state.qpos)):
            raise UserError(f"render: there is no world {world} among {count}.")
        pictures = jax.device_get([self._picture(state, world) for state in listed])
        film, render = jax.tree.map(lambda *parts: np.stack(parts), *pictures), self.settings.render
        with tempfile.TemporaryDirectory() as scratch:
            clip = save_clip(Path(scratch, "states"), self.settings, *film)
            output = clip.with_name("still.bmp" if is_still else "video.mp4")
            arguments = [str(clip), str(self.model), str(output), render.model_dump_json()]
            try:
                run_with_gl(render.backend.replace("none", "auto"), arguments, 60 + len(listed))
            except NoRenderer as error:
                raise RunFailed(str(error)) from None
            return Image.open(output).convert("RGB") if is_still else Video(output.read_bytes())

    def _picture_of(self, state: EnvState, world: jax.Array) -> Any:
        own = jax.tree.map(lambda leaf: leaf[world][None], state.worlds.state)
        return self.env.picture(state.replace(worlds=state.worlds.replace(state=own)))
