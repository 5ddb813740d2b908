"""Incidents: a folder for each failure, with report.md, incident.json and the evidence."""

import re
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

from rlpipe.render.clips import SUFFIX, UNRENDERED
from rlpipe.runs.files import read_record, write_bytes, write_json, write_text
from rlpipe.runs.folder import RunFolder
from rlpipe.system.secrets import masked

FORMAT = 1
Kind = Literal["nan", "hang", "memory", "collapse", "runaway", "crash", "carry"]
EVIDENCE = "\n\n## Evidence\n\n"  # the report's last section
EVIDENCE_LINE = re.compile(r"|- `.+|!\[.*\)")
NO_EVIDENCE = ("report.md", "incident.json", SUFFIX, ".draft")
CAPTIONS = {
    "world.mp4": "the world's last steps, at quarter speed",
    f"world{UNRENDERED}": "the poses for a video that failed to render; `replay` tries again",
    "history.npz": "the world's last steps, as arrays",
    "replay.md": "what `replay` found",
}


def incident_folder(folder: RunFolder, kind: Kind, step: int) -> Path:
    """Create an incident's folder. A resumed run that repeats a numerical fault reuses it."""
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
    """Write and announce an incident, and return its folder.

    `details` are paragraphs of Markdown. `command` is what to type next, after `rlpipe`.
    """
    path = incident_folder(folder, kind, step)
    command = f"rlpipe {command}"
    source, summary, *details = map(masked, (source, summary, *details))
    parts = [f"# {kind}: {source}", summary, *details, "## Next", f"```\n{command}\n```"]
    write_text(path / "report.md", "\n\n".join(parts) + _evidence(path) + "\n")
    record = {"format": FORMAT, "kind": kind, "source": source, "step": step, "time": time.time()}
    write_json(path / "incident.json", record | {"summary": summary, "next": command, **facts})
    folder.say(
        f"Incident ({kind}): {summary}\n  Report: {shlex.quote(str(path / 'report.md'))}\n"
        f"  Next:   {command}",
        error=True,
    )
    return path


def update_evidence(path: Path) -> None:
    """Bring a report up to date with the files beside it, such as a video that came later."""
    report = path / "report.md"
    if report.exists():
        text = report.read_bytes().decode(errors="surrogateescape")
        before, found, section = text.rpartition(EVIDENCE)
        ours = found and all(map(EVIDENCE_LINE.fullmatch, section.splitlines()))
        text = (before if ours else text.rstrip("\n")) + _evidence(path) + "\n"
        write_bytes(report, text.encode(errors="surrogateescape"))


def _evidence(path: Path) -> str:
    files = [file for file in sorted(path.glob("[!.]*")) if not file.name.endswith(NO_EVIDENCE)]
    lines = [
        f"- `{file.name}{'/' if file.is_dir() else ''}`"
        + (f": {CAPTIONS[file.name]}" if file.name in CAPTIONS else "")
        for file in files
    ]
    lines += [f"\n![{file.stem}]({quote(file.name)})" for file in files if file.suffix == ".png"]
    return EVIDENCE + "\n".join(lines) if lines else ""


def list_incidents(folder: RunFolder) -> list[tuple[Path, dict[str, Any]]]:
    """A run's incidents, oldest first. If incident.json is lost, the folder's name is read."""
    found = []
    for path in folder.incidents.glob("*/"):
        facts = read_record(path / "incident.json", kind=str, source=str, summary=str, time=float)
        named = re.match(r"(\d+)-([a-z]+)", path.name)
        if not facts and named and any((path / name).exists() for name in NO_EVIDENCE[:2]):
            lost = "incident.json is missing or damaged"
            facts = {"kind": named[2], "step": int(named[1]), "source": lost, "summary": lost}
            facts["time"] = path.stat().st_mtime
        if facts:
            found.append((path, facts))
    return sorted(found, key=lambda entry: entry[1]["time"])


def fenced(text: str) -> str:
    """Format text as a Markdown code block."""
    return f"```\n{text.strip()}\n```"
