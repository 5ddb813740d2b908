"""The rows of metrics.jsonl that can be charted: those whose steps only go up."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from rlpipe.runs.metrics import Row, rows_from

TAIL_BYTES = 2**14


def sound_rows(file: Path, offset: int = 0) -> Iterator[tuple[Row, int]]:
    """Each row from a byte offset on, with the offset of its end.

    A row whose step is out of line with both its neighbours is left out. Trackers go on from the
    highest step that they hold, so one garbled step would hide every row after it.
    """
    passed: float = -1
    held: tuple[Row, int] | None = None
    for row, end in rows_from(file, offset):
        if not passed < row["step"] <= 2**53:
            continue
        if held and held[0]["step"] < row["step"]:
            passed = held[0]["step"]
            yield held
        held = row, end
    if held:
        yield held


def last_row(file: Path) -> Row | None:
    """The last sound row, without reading the whole file."""
    size = file.stat().st_size if file.exists() else 0
    for offset in (max(0, size - TAIL_BYTES), 0):
        if found := deque(sound_rows(file, offset), maxlen=1):
            return found[0][0]
    return None


class RowReader:
    """Reads on from where it stopped, so that following a long run costs no more than a short."""

    def __init__(self) -> None:
        self.offsets: dict[Path, int] = {}  # where the row that was read last begins

    def after(self, file: Path, step: float) -> Iterator[Row]:
        """The rows beyond a step."""
        offset = self.offsets.get(file, 0)
        known = next(sound_rows(file, offset), None)
        if known is None or known[0]["step"] > step:  # a resumed run has rewritten the file
            offset = 0
        for row, end in sound_rows(file, offset):
            if row["step"] > step:
                yield row
            self.offsets[file], offset = offset, end
