"""Reading the rows of metrics.jsonl in strictly increasing step order."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from rlpipe.runs.metrics import Row, rows_from

TAIL_BYTES = 2**14


def ordered_rows(file: Path, offset: int = 0) -> Iterator[tuple[Row, int]]:
    """Iterate over the rows from a byte offset on, each with the offset of its end.

    A row whose step is out of order with both its neighbours is skipped. Trackers continue from the
    highest step that they hold, so one garbled step would hide every later row.
    """
    passed: float = -1  # the step of the last row that was yielded
    held: tuple[Row, int] | None = None  # a row that waits for a later step to confirm it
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
    """The last row in step order, read from the end of the file if possible."""
    size = file.stat().st_size if file.exists() else 0
    for offset in (max(0, size - TAIL_BYTES), 0):
        if found := deque(ordered_rows(file, offset), maxlen=1):
            return found[0][0]
    return None


class RowReader:
    """Reads new rows incrementally, by remembering its offset in each metrics file."""

    def __init__(self) -> None:
        self.offsets: dict[Path, int] = {}  # where the row that was read last begins

    def after(self, file: Path, step: float) -> Iterator[Row]:
        """Iterate over the rows after `step`."""
        offset = self.offsets.get(file, 0)
        known = next(ordered_rows(file, offset), None)
        if known is None or known[0]["step"] > step:  # a resumed run has rewritten the file
            offset = 0
        for row, end in ordered_rows(file, offset):
            if row["step"] > step:
                yield row
            self.offsets[file], offset = offset, end
