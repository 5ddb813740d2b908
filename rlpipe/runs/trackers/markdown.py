"""The Markdown that trackers show, in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence


def code(text: str) -> str:
    """Text as an inline code span, where neither Markdown nor HTML has any effect."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {' '.join(text.split())} {fence}"


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table. A bar in a cell does not end it."""
    lines = [headers, ["---"] * len(headers), *rows]
    cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def incident_list(incidents: dict[str, str], most: int = 8) -> str:
    """The latest of a run's incidents, under their number."""
    latest = list(incidents.items())[-most:]
    items = [f"- {code(name)} {code(summary[:200])}" for name, summary in latest]
    return "\n".join([f"**{len(incidents)} incident{'s' * (len(incidents) > 1)}**", "", *items])
