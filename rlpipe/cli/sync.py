"""`rlpipe sync`: fill the trackers from run folders."""

import contextlib
import shutil
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from rlpipe.cli.selection import readable_runs
from rlpipe.config.compose import compose
from rlpipe.config.overrides import expand, key_of
from rlpipe.config.sections.tracking import Tracking
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch.slurm.queue import queued_state
from rlpipe.prepare.request import Request
from rlpipe.runs.folder import RunFolder
from rlpipe.tracking.destinations import describe, destinations
from rlpipe.tracking.report import RunReport
from rlpipe.tracking.sinks.sink import Destination, Sink, Unavailable, cause_of, open_sink


def run(request: Request) -> int:
    """Gives 1 if a tracker did not take a run."""
    typed, plan = typed_tracking(request), dict[Destination, list[RunReport]]()
    withheld = False
    for report in reports(readable_runs(request)[1]):
        config = tracking_of(report, typed)
        sinks = list(config.sinks)
        if typed.get("uri"):
            sinks.append("mlflow")
        found = destinations(config, sinks, report.folder)
        withheld |= len(found) < len(set(sinks))
        for destination in found:
            plan.setdefault(destination, []).append(report)
    if not plan and not withheld:
        print("None of these runs has logged an iteration yet.")
    done = [sync(open_sink(destination), destination, runs) for destination, runs in plan.items()]
    return 0 if all(done) and not withheld else 1


def typed_tracking(request: Request) -> dict[str, Any]:
    """The tracking settings that the command line gives. They go before each run's own."""
    lines = [line for line in request.typed if key_of(line).partition(".")[0] == "tracking"]
    if not lines:
        return {}
    asked = compose(expand(lines, multirun=False)[0], request.sources).tracking.model_dump()
    usual = compose([], request.sources).tracking.model_dump()
    keys = {key_of(line).partition(".")[2] or "sinks" for line in lines}
    return {key: value for key, value in asked.items() if key in keys or value != usual[key]}


def tracking_of(report: RunReport, typed: dict[str, Any]) -> Tracking:
    """A run's tracking settings, with the typed ones on top."""
    return report.launch.tracking.model_copy(update=typed)


def reports(folders: Sequence[RunFolder]) -> Iterator[RunReport]:
    """Of the runs that have begun. One that cannot be read is named and left out."""
    for folder in folders:
        try:
            with contextlib.suppress(OSError):  # a read-only copy counts as its original
                folder.adopt()
            report = RunReport(folder, _is_alive(folder))
            if report.has_begun:
                yield report
        except (UserError, OSError) as error:
            print(f"Leaving out {folder.path}: {error}", file=sys.stderr)


def sync(sink: Sink, destination: Destination, runs: Sequence[RunReport]) -> bool:
    """Copy the runs, going on past one that fails. Gives whether the tracker took them all."""
    title, taken = describe(destination), 0
    for report in runs:
        try:
            sink.sync(report)
            taken += 1
        except Exception as error:  # each tracker and back end fails in its own way
            _complain(f"{title} did not take {report.folder.path.name}", error)
            if isinstance(error, Unavailable):
                break
        for file in dict.fromkeys(report.damaged):
            print(f"{file} is damaged, so what it held is left out.", file=sys.stderr)
        report.damaged.clear()
    try:
        sink.close()
    except Exception as error:
        _complain(f"{title} did not take everything", error)
        return False
    if taken < len(runs):
        advice = "Check tracking.uri" if destination.uri else "Remove the cause"
        print(f"{title} has {taken} of {len(runs)} run(s). {advice}, and sync again.")
    else:
        print(f"{title} is up to date with {taken} run(s).")
    return taken == len(runs)


def _complain(what: str, error: Exception) -> None:
    print(f"Error: {what}: {cause_of(error)}", file=sys.stderr)


def _is_alive(folder: RunFolder) -> bool:
    """Where Slurm cannot be asked, a job's run is taken at its word."""
    status = folder.status()
    if status["state"] != "running" or folder.is_live():
        return True
    try:
        return bool(status["slurm_job"] and (not shutil.which("squeue") or queued_state(folder)))
    except RunFailed:
        return True
