"""Standard streams that outlive their reader, as under `rlpipe ... | head -1`."""

import io
import os
import sys
from typing import Any, TextIO


class _Patient(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:  # from here on, this process and its new children write to nowhere
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return len(data)


def survive_closed_pipes() -> None:
    """A command does its work to the end, even if nobody reads what it prints."""
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__"):  # neither closed nor redirected
            setattr(sys, name, _patient(stream))


def _patient(stream: TextIO) -> TextIO:
    raw = _Patient(stream.fileno(), "w", closefd=False)
    return io.TextIOWrapper(
        io.BufferedWriter(raw), stream.encoding, "backslashreplace", line_buffering=True
    )
