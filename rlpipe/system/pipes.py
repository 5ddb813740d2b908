"""Standard streams that tolerate a closed pipe, as under `rlpipe ... | head -1`."""

import io
import os
import sys
from typing import Any, TextIO


class _PipeWriter(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:  # redirect this process and its future children to /dev/null
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return len(data)


def survive_closed_pipes() -> None:
    """Make stdout and stderr discard their output once their reader is gone."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__"):  # neither closed nor redirected
            setattr(sys, name, _tolerant(stream))


def _tolerant(stream: TextIO) -> TextIO:
    raw = _PipeWriter(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(
        io.BufferedWriter(raw), stream.encoding, "backslashreplace", line_buffering=True
    )
