"""Preparing uploads to a tracker: secrets are masked, and links out of the run are refused."""

import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from rlpipe.config.concealment import without_site
from rlpipe.errors import UserError
from rlpipe.system.secrets import masked
from rlpipe.tracking.report import RunReport

# The files that a run's labels, params and metrics are read from.
RECORDS = (
    *("config.yaml", "launch.yaml", "status.json", "about.json", "metrics.jsonl", "eval.json"),
    *("evaluations/[0-9]*.json", "incidents/*/incident.json"),
)


def is_inside(file: Path, report: RunReport) -> bool:
    """Whether a path, with all its symbolic links followed, is in the run's folder."""
    return Path(os.path.realpath(file)).is_relative_to(report.folder.path)


def require_inside(report: RunReport, *written: str) -> None:
    """Raise UserError if a run's record, or a path in `written`, links out of its folder."""
    folder = report.folder.path
    records = [file for pattern in RECORDS for file in folder.glob(pattern)]
    for file in [*records, *(folder / name for name in written)]:
        if not is_inside(file, report):
            raise UserError(
                f"{file.relative_to(folder)} leads out of the run's folder by a symbolic link. "
                "If you trust the link, put what it points to in its place."
            )


def files_to_upload(report: RunReport) -> dict[str, tuple[int, float]]:
    """`report.files`, without the links that leave the run's folder."""
    folder = report.folder.path
    return {name: stat for name, stat in report.files.items() if is_inside(folder / name, report)}


def upload_root(report: RunReport, name: str, scratch: Path) -> Path:
    """The folder to upload `name` from. A text file is masked, and copied to `scratch`."""
    file = report.folder.path / name
    if name == "config.yaml":
        values = without_site(report.config.to_dict())
        text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
    elif file.suffix in (".json", ".md"):
        text = _masked_file(file.read_bytes().decode(errors="replace"))
        text = _with_uploaded_evidence(text, report, name) if file.name == "report.md" else text
    else:
        return report.folder.path
    (scratch / name).parent.mkdir(parents=True, exist_ok=True)
    (scratch / name).write_text(text, encoding="utf-8")
    return scratch


def _with_uploaded_evidence(text: str, report: RunReport, name: str) -> str:
    """An incident's report without embedded plots, and with a note on each file not uploaded."""

    def marked(line: re.Match[str]) -> str:
        is_there = f"{os.path.dirname(name)}/{line[1]}" in report.files
        return line[0] + ("" if is_there else " (only in the run's folder)")

    body, heading, evidence = text.rpartition("## Evidence")
    if not heading:
        return text
    return body + heading + re.sub(r"(?m)^- `(.+?)`.*", marked, re.sub(r"\n+!\[.*\)", "", evidence))


def _masked_file(text: str) -> str:
    """Mask the secrets in a file's text. In JSON only strings are masked, so it stays valid."""
    try:
        values = json.loads(text)
    except ValueError:
        return masked(text)
    clean = _masked_strings(values)
    return text if clean == values else json.dumps(clean, indent=1) + "\n"


def _masked_strings(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked_strings(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_masked_strings, value))
    return masked(value) if isinstance(value, str) else value
