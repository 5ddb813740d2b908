"""Reading a table of numbers from a CSV file, as people and spreadsheets save it."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.errors import UserError

MAX_TEXT_MB, MAX_LINES, MAX_CELLS = 80, 500_000, 5_000_000
MAX_COLUMNS, MAX_LINE = 2000, 100_000  # the latter in characters
SHORTEN = "Cut it, lower its frame rate, or save it as npz."
TITLE_WORDS = 7  # a line of no more words than this is never taken for a faulty header


def read_table(file: Path) -> tuple[np.ndarray, list[str] | None]:
    """The values (rows, columns), and the columns' names if the file has a header.

    The separator is the last line's: a semicolon, a tab, a comma or spaces, in that order. A comma
    within a cell is a decimal mark. Titles may precede the data.
    """
    lines = _read_lines(file)
    if not lines:
        raise UserError("it is empty.")
    separator = next((mark for mark in ";\t," if mark in lines[max(lines)]), " ")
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
    ).set_axis(list(lines))
    text = cells.replace(",", ".", regex=True)
    numeric = text.apply(pd.to_numeric, errors="coerce").notna() | text.isin(["nan", "NaN"])
    widths = cells.ne("").mul(np.arange(1, most + 1)).max(axis=1)  # up to the last filled cell
    width = widths.iloc[-1]
    # A comment may hold a few numbers, and a row of data may start with a spreadsheet's #DIV/0!.
    data = cells.index[numeric.sum(axis=1) > np.where(cells[0].str.startswith("#"), width / 2, 0)]
    if len(data) < 2:
        raise UserError("it has fewer than two rows of numbers, separated by , ; tabs or spaces.")
    first, header = data[0], _header(cells.loc[: data[0] - 1], lines, width)
    top = cells.loc[first].tolist()[:width]
    # pandas numbers the columns that have no names, and leaves the cell above its index empty.
    if top == [*map(str, range(width))]:
        first += 1
    elif top == ["", *map(str, range(width - 1))]:
        first, header = first + 1, top
    faults = ~numeric.loc[first:, : width - 1]
    if (faulty := faults.any(axis=1) | (widths.loc[first:] != width)).any():
        line = faulty.idxmax()
        if widths[line] not in (0, width):
            raise UserError(f"line {line} has {widths[line]} columns, and the last has {width}.")
        cell = cells.at[line, column := faults.loc[line].idxmax()]
        found = f"'{cell}', which is not a number" if cell else "empty, which is how NaN is saved"
        raise UserError(f"line {line}, column {column + 1} is {found}.")
    return text.loc[first:, : width - 1].to_numpy(object).astype(float), header


def _read_lines(file: Path) -> dict[int, str]:
    """The lines by their numbers, without blank ones and without the empty rows at the end."""
    if file.stat().st_size > MAX_TEXT_MB * 1e6:
        raise UserError(f"it is over the limit of {MAX_TEXT_MB} MB for text. {SHORTEN}")
    lines = file.read_text(encoding="utf-8-sig").rstrip(" \t,;\n").split("\n", MAX_LINES)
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
        if names[width - 1] and not any(names[width:]):
            headers[number] = names[:width]
        elif len(words) == width:
            headers[number] = words
        filled = int(np.count_nonzero(names))
        longest = max(longest, filled if filled > 1 else len(words))
    if len(headers) > 1:
        raise UserError(
            f"lines {list(headers)} all look like headers. Keep the one with the names."
        )
    if not headers and longest > max(width / 2, TITLE_WORDS):
        raise UserError(f"its header has {longest} names, and its rows have {width} columns.")
    return next(iter(headers.values()), None)
