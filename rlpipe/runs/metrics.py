"""metrics.jsonl: one line per iteration."""

import codecs
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic_core import from_json

from rlpipe.runs.files import sync_to_disk, write_bytes

Row = dict[str, float]


def append_row(path: Path, row: Mapping[str, float]) -> None:
    """Append one row. NaN and infinite values are left out, since JSON cannot hold them."""
    defined = {key: value for key, value in row.items() if math.isfinite(value)}
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(defined) + "\n")


def read_rows(path: Path) -> Iterator[Row]:
    """Iterate over the rows, skipping damaged lines."""
    return (row for row, _ in rows_from(path, 0))


def rows_from(path: Path, offset: int) -> Iterator[tuple[Row, int]]:
    """Iterate over the rows from a byte offset on, each with the offset of its end."""
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(offset)
        for line in file:
            offset += len(line)
            if row := _parse(line):
                yield row, offset


def drop_rows_after(path: Path, step: int) -> int:
    """Move the rows after `step`, and all damaged lines, to `dropped_file(path)`.

    Returns the number of damaged lines. A last line that a kill cut short does not count.
    """
    path.touch()
    kept, dropped, damaged = list[bytes](), list[bytes](), 0
    with path.open("rb") as file:
        for line in file:
            row = _parse(line)
            damaged += row is None and line.endswith(b"\n")
            (kept if row and row["step"] <= step else dropped).append(line)
    if dropped:
        with dropped_file(path).open("ab") as side:
            side.write(b"".join(dropped).removesuffix(b"\n") + b"\n")
        sync_to_disk(dropped_file(path))
        write_bytes(path, b"".join(kept))
    return damaged


def dropped_file(path: Path) -> Path:
    """The file that keeps the lines removed from a metrics file."""
    return path.with_suffix(".dropped.jsonl")


def _parse(line: bytes) -> Row | None:
    """The row in a line, or None if the line is damaged or incomplete."""
    try:
        row = from_json(line.removeprefix(codecs.BOM_UTF8))  # several times faster than json's
        whole = line.endswith(b"\n") and row["step"] >= 0 and all(map(math.isfinite, row.values()))
    except (ValueError, TypeError, KeyError, OverflowError):
        return None
    return row if whole else None
