"""Copying stored runs into their trackers, as `rlpipe sync` does."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rlpipe.tracking.destinations import describe, destinations
from rlpipe.tracking.report import RunReport
from rlpipe.tracking.sinks.sink import Destination, Sink, Unavailable, cause_of, open_sink

log = logging.getLogger(__name__)


def sync_all(runs: Iterable[RunReport], overrides: Mapping[str, Any]) -> bool:
    """Copy each run to the trackers in its config. Returns whether every copy succeeded.

    `overrides` holds keys of the `tracking` section, which take precedence over each run's own.
    """
    plan, complete = defaultdict(list), True
    for report in runs:
        config = report.launch.tracking.model_copy(update=overrides)
        sinks = list(config.sinks)
        if overrides.get("uri"):
            sinks.append("mlflow")
        found = destinations(config, sinks, report.folder)
        complete &= len(found) == len(set(sinks))
        for destination in found:
            plan[destination].append(report)
    if complete and not plan:
        log.info("None of these runs has logged an iteration yet.")
    for destination, reports in plan.items():
        complete &= sync_runs(open_sink(destination), destination, reports)
    return complete


def sync_runs(sink: Sink, destination: Destination, runs: Sequence[RunReport]) -> bool:
    """Copy runs into one tracker, continuing after a failure. Returns whether all succeeded."""
    title, taken = describe(destination), 0
    for report in runs:
        try:
            sink.sync(report)
            taken += 1
        except Exception as error:  # each tracker and back end has its own exceptions
            log.error(f"Error: {title} did not take {report.folder.path.name}: {cause_of(error)}")
            if isinstance(error, Unavailable):
                break
        for file in dict.fromkeys(report.damaged):
            log.warning(f"{file} is damaged, so its content is left out.")
        report.damaged.clear()
    try:
        sink.close()
    except Exception as error:
        log.error(f"Error: {title} did not take everything: {cause_of(error)}")
        return False
    if taken < len(runs):
        advice = "Check tracking.uri" if destination.uri else "Remove the cause"
        log.info(f"{title} has {taken} of {len(runs)} run(s). {advice}, and sync again.")
    else:
        log.info(f"{title} is up to date with {taken} run(s).")
    return taken == len(runs)
