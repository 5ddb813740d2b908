"""A run's evaluations. All are kept in evaluations/, and eval.json is a copy of the latest.

A record with "overrides" was made by `rlpipe eval`. One without is the run's own final score.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rlpipe.runs.files import exclusively, read_record, set_aside, write_json
from rlpipe.runs.folder import RunFolder

Record = dict[str, Any]


def final_evaluation(folder: RunFolder) -> Record | None:
    """The run's latest final evaluation, in eval.json's format. None if it never finished.

    If the evaluation's files are lost, the record holds just "step" and "return", from status.json.
    """
    records = [record for _, record in list_evaluations(folder)] + [_read(folder.eval_file)]
    own = [record for record in records if record and "overrides" not in record]
    status = folder.status()
    if status["state"] == "finished" and "final_return" in status:
        known = {"format": 1, "step": status["step"], "return": status["final_return"]}
        own = [known, *(record for record in own if record.get("return") == known["return"])]
    return own[-1] if own else None


def list_evaluations(folder: RunFolder) -> list[tuple[Path, Record]]:
    """The readable files in evaluations/ and their records, oldest first."""
    files = sorted(_numbered(folder).items(), key=lambda entry: entry[1])
    return [(file, record) for file, _ in files if (record := _read(file))]


def save_evaluation(folder: RunFolder, record: Mapping[str, Any]) -> Path:
    """Add a record to evaluations/ and copy it to eval.json. Returns the new file."""
    folder.evaluations.mkdir(exist_ok=True)
    with exclusively(folder.evaluations / ".lock"):
        previous = _read(folder.eval_file)
        if previous is None and folder.eval_file.exists():
            folder.say(f"eval.json is damaged. It is kept as {set_aside(folder.eval_file).name}.")
        elif previous and previous not in [kept for _, kept in list_evaluations(folder)]:
            _add(folder, previous)  # a run of format 1 has only eval.json
        file = _add(folder, record)
        write_json(folder.eval_file, record)
    return file


def _add(folder: RunFolder, record: Mapping[str, Any]) -> Path:
    number = max(_numbered(folder).values(), default=0) + 1
    kind = "eval" if "overrides" in record else "final"
    file = folder.evaluations / f"{number:04d}-{kind}-step_{record['step']}.json"
    write_json(file, record)
    return file


def _numbered(folder: RunFolder) -> dict[Path, int]:
    numbers = {file: file.name.partition("-")[0] for file in folder.evaluations.glob("*.json")}
    return {file: int(number) for file, number in numbers.items() if number.isdecimal()}


def _read(file: Path) -> Record | None:
    return read_record(file, step=int, episodes=int)
