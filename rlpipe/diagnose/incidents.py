"""An incident: a folder with the evidence, a report for people and one for programs."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from rlpipe.runs.files import read_json, write_json, write_text
from rlpipe.runs.folder import RunFolder

FORMAT = 1
Kind = Literal["nan", "hang", "memory", "collapse", "crash", "carry"]


def incident_folder(folder: RunFolder, kind: Kind, step: int) -> Path:
    """A resumed run meets a fault of its numbers again at the same step: that is one incident."""
    path = folder.incidents / f"{step:012d}-{kind}"
    if kind in ("hang", "memory", "crash"):
        path = path.with_name(f"{path.name}-start{folder.status()['restarts']}")
    path.mkdir(parents=True, exist_ok=True)
    return path


def file_incident(
    folder: RunFolder,
    kind: Kind,
    step: int,
    source: str,
    summary: str,
    details: Sequence[str],
    command: str,
    **facts: Any,
) -> Path:
    """`details` are paragraphs of Markdown. `command` is what to type next, after `rlpipe`."""
    path = incident_folder(folder, kind, step)
    command = f"rlpipe {command}"
    pictures = [f"![{file.stem}]({file.name})" for file in sorted(path.glob("*.png"))]
    parts = [f"# {kind}: {source}", summary, *details, *pictures, "## Next", f"```\n{command}\n```"]
    write_text(path / "report.md", "\n\n".join(parts) + "\n")
    record = {"format": FORMAT, "kind": kind, "source": source, "step": step, "time": time.time()}
    write_json(path / "incident.json", record | {"summary": summary, "next": command, **facts})
    folder.say(
        f"Incident ({kind}): {summary}\n  Report: {shlex.quote(str(path / 'report.md'))}\n"
        f"  Next:   {command}",
        error=True,
    )
    return path


def list_incidents(folder: RunFolder) -> list[tuple[Path, dict[str, Any]]]:
    """Oldest first."""
    found = [(file.parent, read_json(file)) for file in folder.incidents.glob("*/incident.json")]
    return sorted(found, key=lambda entry: entry[1]["time"])


def fenced(text: str) -> str:
    return f"```\n{text.strip()}\n```"
