"""What a notebook shows: videos, pictures, and a progress bar."""

import base64
import html
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRESS = re.compile(r" *(\d+)%  (step .*)")  # a progress line, as printed to a pipe


@dataclass(frozen=True, repr=False)
class Video:
    """An mp4, which a notebook plays."""

    data: bytes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the video to a file."""
        Path(path).write_bytes(self.data)

    def _repr_html_(self) -> str:
        return f'<video controls loop muted src="{_as_uri(self.data, "video/mp4")}"></video>'


def image_html(png: bytes) -> str:
    """An HTML element with a PNG image embedded in it."""
    return f'<img style="max-width: 100%" src="{_as_uri(png, "image/png")}">'


def in_notebook() -> bool:
    """Whether this program is a Jupyter kernel."""
    return "ipykernel" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class NotebookProgress:
    """Prints a run's output, and shows its progress lines as a single progress bar."""

    def __init__(self) -> None:
        self.bar: Any = None

    def show(self, line: str) -> None:
        """Print a line, or update the bar with it."""
        from IPython.display import HTML, display

        if not (found := PROGRESS.fullmatch(line.rstrip())):
            print(line, end="", flush=True)
            return
        bar = HTML(f'<progress max="100" value="{found[1]}"></progress> {html.escape(found[2])}')
        if self.bar:
            self.bar.update(bar)
        else:
            self.bar = display(bar, display_id=True)


def _as_uri(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
