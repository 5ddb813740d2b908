"""Reading a table from a CSV file, as people and spreadsheets save it."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.errors import UserError

MAX_TEXT_MB, MAX_LINES, MAX_CELLS = 80, 500_000, 5_000_000
MAX_COLUMNS, MAX_LINE = 2000, 100_000  # the latter in characters
SHORTEN = "Cut it, or lower its rate."
TITLE_WORDS = 7  # a line of no more words than this is never taken for a faulty header
MARKS = {",": ".", "\N{MINUS SIGN}": "-"}  # replacements that let Python parse a number
ACCOUNTING = r"\([\d.,]+\)|[\d.,]+-"  # (1.5) or 1.5-: an error, not a column of remarks


@dataclass(frozen=True)
class Table:
    """The rows of data in a file, as DataFrames whose index is the line's number."""

    names: list[str] | None  # of the columns, if the file has a header
    cells: Any  # as text
    numeric: Any  # whether each cell is a number

    @property
    def numeric_columns(self) -> list[int]:
        """The indices of the columns in which most cells are numbers."""
        marked = self.cells.apply(lambda column: column.str.fullmatch(ACCOUNTING))
        return np.flatnonzero((self.numeric | marked).mean() > 0.5).tolist()

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """The values (rows, columns) of some columns. Raises UserError if one is not a number."""
        for row, place in np.argwhere(~self.numeric[list(columns)].to_numpy(bool))[:1]:
            line, column = self.cells.index[row], columns[place]
            cell = self.cells.at[line, column]
            found = (
                f"'{cell}', which is not a number" if cell else "empty, which is how NaN is saved"
            )
            raise UserError(f"line {line}, column {column + 1} is {found}.")
        values = self.cells[list(columns)].replace(MARKS, regex=True)
        return values.to_numpy(object).astype(float)


def read_text(file: Path) -> str:
    """Read a UTF-8 file. Raises UserError if it is larger than `MAX_TEXT_MB`."""
    if file.stat().st_size > MAX_TEXT_MB * 1e6:
        raise UserError(f"it is over the limit of {MAX_TEXT_MB} MB for text. {SHORTEN}")
    return file.read_text(encoding="utf-8-sig")


def read_table(text: str) -> Table:
    """Parse the table in a file's text. Title lines may precede it.

    The separator is that of the last rows: a semicolon, a tab, a comma or spaces, in that order. A
    comma within a cell is a decimal mark.
    """
    if not (lines := _lines(text)):
        raise UserError("it is empty.")
    last = max(list(lines.values())[:-10:-1], key=lambda line: len(re.findall(r"\d+", line)))
    last = re.sub('"[^"]*"', "", last)
    separator = next((mark for mark in ";\t," if last.count(mark) > 1), None)
    separator = separator or next((mark for mark in ";\t," if mark in last), " ")
    most = 1 + max(line.count(separator) for line in lines.values())
    if most > MAX_COLUMNS:
        raise UserError(f"it has over {MAX_COLUMNS:,} columns. Write one frame per line.")
    if most * len(lines) > MAX_CELLS:
        raise UserError(f"it has over {MAX_CELLS:,} cells. {SHORTEN}")
    import pandas as pd  # slow to import, and most runs read no CSV

    cells = pd.read_csv(
        io.StringIO("\n".join(lines.values())),
        sep=separator,
        names=range(most),
        dtype=str,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    if len(cells) != len(lines):
        raise UserError("one of its cells has a line break, or an open quote. Remove that.")
    cells = cells.set_axis(list(lines))
    numeric = cells.replace(MARKS, regex=True).apply(pd.to_numeric, errors="coerce").notna()
    numeric |= cells.isin(["nan", "NaN"])
    counts = numeric.sum(axis=1)
    if len(data := cells.index[counts > counts.max() / 2]) < 2:
        raise UserError("it has fewer than two rows of numbers, separated by , ; tabs or spaces.")
    first, ends = data[0], numeric.mul(np.arange(1, most + 1)).max(axis=1)
    width = int(ends[data].median())  # up to the last number of a row
    names, top = _header(cells.loc[: first - 1], lines, width), cells.loc[first].tolist()[:width]
    # pandas numbers the columns that have no names, and leaves the cell above its index empty.
    if top in ([*map(str, range(width))], ["", *map(str, range(width - 1))]):
        first += 1
        numeric[0] &= bool(top[0])
    filled = cells.ne("").sum(axis=1)
    checked = (counts == filled) & (filled > 0) if names is None else cells.index >= first
    uneven = ends > len(names) if names else ends != width
    for line in cells.index[checked & uneven][:1]:
        raise UserError(f"line {line} has {ends[line]} columns, and most have {width}.")
    return Table(names, cells.loc[first:], numeric.loc[first:])


def _lines(text: str) -> dict[int, str]:
    """The lines by their numbers, without blank ones and without the empty rows at the end."""
    lines = text.rstrip(" \t,;\n").split("\n", MAX_LINES)
    if len(lines) > MAX_LINES:
        raise UserError(f"it has over {MAX_LINES:,} lines. {SHORTEN}")
    if max(map(len, lines)) > MAX_LINE:
        raise UserError(f"it has a line of over {MAX_LINE:,} characters. Write one frame per line.")
    numbered = enumerate((re.sub(" +", " ", line).strip(" ") for line in lines), 1)
    return {number: line for number, line in numbered if line}


def _header(above: Any, lines: dict[int, str], width: int) -> list[str] | None:
    """The columns' names, from the DataFrame of the cells `above` the data. The rest are titles."""
    headers, longest = {}, 0
    for number, row in above.iterrows():
        names = [name.strip("# ") for name in row]
        words = re.split(r"[\s,;]+", lines[number].strip("# \t,;"))  # as np.savetxt writes them
        filled = int(np.count_nonzero(names))
        if len(words) == width and (filled == 1 or lines[number].startswith("# ")):
            headers[number] = words
        elif names[width - 1] and filled > width / 2:
            headers[number] = names[: np.flatnonzero(names)[-1] + 1]
        longest = max(longest, filled if filled > 1 else len(words))
    if len(headers) > 1:
        raise UserError(
            f"lines {list(headers)} all look like headers. Keep the one with the names."
        )
    if not headers and longest > max(width / 2, TITLE_WORDS):
        raise UserError(f"its header has {longest} names, and its rows have {width} columns.")
    return next(iter(headers.values()), None)
