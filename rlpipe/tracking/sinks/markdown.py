"""Markdown for trackers, with users' text escaped."""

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
    """A table as a code block, since MLflow renders Markdown tables without column spacing."""
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    return block(tabulate(cells, headers, "plain", disable_numparse=bool(cells)))


def block(text: str) -> str:
    """Text as a code block."""
    fence = _fence(text, 3)
    return f"{fence}\n{text}\n{fence}"


def failure(cause: str, command: str) -> str:
    """A failed run's error, and the command to try next."""
    cause, command = masked(cause)[:2000], masked(command)
    return f"**This run failed.** {code(cause)}\n\nNext:\n\n{block(command)}"


def incident_list(incidents: dict[str, str]) -> str:
    """The number of a run's incidents, and a list of the latest eight."""
    latest = list(incidents.items())[-8:]
    items = [f"- {code(name)} {code(masked(summary)[:200])}" for name, summary in latest]
    noun = "incidents" if len(incidents) > 1 else "incident"
    return "\n".join([f"**{len(incidents)} {noun}**", "", *items])


def _fence(text: str, shortest: int) -> str:
    return "`" * max(shortest, *(len(run) + 1 for run in re.findall("`*", text)))
