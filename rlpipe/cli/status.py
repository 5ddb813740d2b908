"""`rlpipe status`: the state of each run."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from rlpipe.cli.selection import all_runs
from rlpipe.config.schema import Config
from rlpipe.config.sections.tracking import Tags
from rlpipe.diagnose.incidents import list_incidents
from rlpipe.errors import UserError
from rlpipe.launch.state import Status, current_state, damage_notes, failure_notes, jobs_of
from rlpipe.prepare.request import Request
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.study import Study
from rlpipe.runs.verdict import brief_verdict
from rlpipe.search.report import study_table

COLUMNS = (
    "run",
    "name",
    "state",
    "step",
    "return",
    "verdict",
    "restarts",
    "last incident",
    "tags",
    "notes",
)
OPTIONAL_COLUMNS = ("name", "verdict", "tags", "notes")  # columns that are hidden when empty
NOTES_WIDTH = 60


def run(request: Request) -> int:
    """Print the table of a study or of runs. A damaged run is listed, and is not an error."""
    if study := Study.at(Path(request.exp_dir or "outputs").expanduser()):
        print(study_table(study, study.trials()))
    else:
        print(status_table(all_runs(request)[1]))
    return 0


def status_table(folders: Sequence[RunFolder], never_started: Sequence[str] = ()) -> str:
    """A table of the runs, followed by the cause of each failure and each damaged file."""
    readable, faults = {}, {}
    for folder in folders:
        try:
            readable[folder] = folder.status(), folder.config()
        except UserError as error:
            faults[folder] = str(error)
    jobs = jobs_of([status for status, _ in readable.values()])
    rows, remarks = [], []
    for folder in folders:
        if folder in faults:
            row, notes = {"run": folder.path.name, "state": "damaged"}, [faults[folder]]
        else:
            status, config = readable[folder]
            state, damage = current_state(folder, status, jobs), damage_notes(folder, status)
            row = _row(folder, status, config) | {"state": f"{state}, damaged" if damage else state}
            notes = failure_notes(status) + damage
        rows.append(row)
        remarks += [f"{row['run']}: {note}" for note in notes]
    if len(rows) == 1 and len(rows[0].get("notes", "")) > NOTES_WIDTH:
        remarks.append(f"Notes: {rows[0].pop('notes')}")
    for row in rows:
        row["notes"] = textwrap.shorten(row.get("notes", ""), NOTES_WIDTH, placeholder=" ...")
    rows += [{"run": name, "state": "failed", "step": "not started"} for name in never_started]
    shown = [
        key for key in COLUMNS if key not in OPTIONAL_COLUMNS or any(row.get(key) for row in rows)
    ]
    cells = [[row.get(key, "") for key in shown] for row in rows]
    return "\n".join([tabulate(cells, shown, disable_numparse=True), *remarks])


def _row(folder: RunFolder, status: Status, config: Config) -> dict[str, str]:
    incidents = list_incidents(folder)
    scored = status["state"] == "finished" and "final_return" in status
    last = incidents[-1][1] if incidents else None
    return {
        "run": status.get("name") or folder.path.name,
        "name": config.name or "",
        "step": f"{status['step']:,} ({min(1, status['step'] / config.steps):.0%})",
        "return": f"{status['final_return']:.4g}" if scored else "",
        "verdict": brief_verdict(status) if scored else "",
        "restarts": str(status["restarts"]),
        "last incident": f"{last['kind']}: {last['source'][:60]}" if last else "",
        "tags": _tags(config.tags),
        "notes": config.notes or "",
    }


def _tags(tags: Tags) -> str:
    pairs = tags if isinstance(tags, dict) else dict.fromkeys(tags, "")
    return ", ".join(f"{key}={value}" if value else key for key, value in pairs.items())
