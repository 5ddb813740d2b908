"""metrics.jsonl: one line per iteration."""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

Row = dict[str, float]


def append_row(path: Path, row: Mapping[str, float]) -> None:
    """Values that are not finite are left out: JSON has no way to write them."""
    defined = {key: value for key, value in row.items() if math.isfinite(value)}
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(defined) + "\n")


def read_rows(path: Path) -> Iterator[Row]:
    return (row for row, _ in rows_from(path, 0))


def rows_from(path: Path, offset: int) -> Iterator[tuple[Row, int]]:
    """Each whole row from a byte offset on, with the offset of its end."""
    if not path.exists():
        return
    with path.open("rb") as file:
        file.seek(offset)
        for line in file:
            try:
                row = json.loads(line)
            except ValueError:  # cut short by a kill, or still being written
                return
            if not line.endswith(b"\n"):
                return
            offset += len(line)
            yield row, offset


def drop_rows_after(path: Path, step: int) -> None:
    """A resumed run writes these again."""
    end = max((end for row, end in rows_from(path, 0) if row["step"] <= step), default=0)
    with path.open("ab") as file:
        file.truncate(end)
