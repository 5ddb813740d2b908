"""The Markdown that trackers show, in which users' text stays text."""

import re
from collections.abc import Iterable, Sequence

from tabulate import tabulate

from rlpipe.system.secrets import masked


def code(text: str) -> str:
    """Text as an inline code span, where neither Markdown nor HTML has any effect."""
    fence = _fence(text, 1)
    return f"{fence} {' '.join(text.split())} {fence}"


def prose(line: str) -> str:
    """A line of prose, with the characters escaped that Markdown or HTML would act on."""
    return re.sub(r"[\\`*\[\]<>&!#|~$]", r"\\\g<0>", " ".join(line.split()))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """As a code block: MLflow draws Markdown's own tables without space between their columns."""
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    text = tabulate(cells, headers, "plain", disable_numparse=bool(cells))
    fence = _fence(text, 3)
    return f"{fence}\n{text}\n{fence}"


def incident_list(incidents: dict[str, str], most: int = 8) -> str:
    """The latest of a run's incidents, under their number."""
    latest = list(incidents.items())[-most:]
    items = [f"- {code(name)} {code(masked(summary)[:200])}" for name, summary in latest]
    return "\n".join([f"**{len(incidents)} incident{'s' * (len(incidents) > 1)}**", "", *items])


def _fence(text: str, shortest: int) -> str:
    return "`" * max(shortest, *(len(run) + 1 for run in re.findall("`*", text)))
