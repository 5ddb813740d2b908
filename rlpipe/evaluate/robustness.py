"""Robustness sweeps: a policy's scores over a range of friction, payload, push or latency."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from rlpipe.config.schema import Evaluation
from rlpipe.config.sections.task import Task
from rlpipe.errors import UserError
from rlpipe.evaluate.runner import PolicyRunner
from rlpipe.tracking.plots import panels

Results = dict[str, list[dict[str, float]]]
EVENTS = "rlpipe.env.events"
# For each condition: the event that sets it, in place of the task's own, and the swept parameter.
CONDITIONS: dict[str, tuple[dict[str, Any], str]] = {
    "friction": (
        {
            **{"_target_": f"{EVENTS}.randomize", "mode": "startup", "field": "geom_friction"},
            **{"names": "feet", "columns": [0], "operation": "set", "range": [1, 1]},
        },
        "range",
    ),
    "payload": ({"_target_": f"{EVENTS}.payload", "mode": "startup", "share": [0, 0]}, "share"),
    "push": ({"_target_": f"{EVENTS}.push", "mode": "interval", "every_s": 3, "speed": 0}, "speed"),
}
UNITS = {"friction": "", "payload": " (share of mass)", "push": " (m/s)", "latency": " (s)"}
BROKEN = 0.25  # the policy breaks where at least this share of episodes is terminated


def sweep(
    settings: Evaluation, task: Task, runner_with: Callable[[dict[str, Any]], PolicyRunner]
) -> Results:
    """Score a policy at each value of each condition in `eval.sweep`, one at a time.

    `runner_with` loads the policy into its task, with some config values changed.
    """
    results: Results = {}
    changes: dict[str, Any]
    if task.make:
        raise UserError("eval.sweep changes a task's terms, and task.make has none.")
    for name in settings.sweep:
        values = getattr(settings, name)
        if name == "latency":
            key, changes = "task.actuation.latency", {"task.actuation.latency": [0, max(values)]}
        elif task.body == "legged":
            event, parameter = CONDITIONS[name]
            key, changes = f"task.events.{name}.{parameter}", {f"task.events.{name}": event}
        else:
            raise UserError(f"eval.sweep: {name} needs a legged robot; latency suits any.")
        runner = runner_with(changes)
        shape = () if name == "push" else (2,)
        results[name] = [
            {"value": value, **runner.score(**{key: np.full(shape, value, np.float32)}).scores}
            for value in values
        ]
    return results


def report(results: Results, file: Path) -> str:
    """Plot a sweep's results to a file, and return them as tables."""
    figure, axes = panels(list(results), "", columns=2)
    texts = []
    for axis, (name, rows) in zip(axes, results.items(), strict=True):
        values, returns, falls = (
            [row[key] for row in rows] for key in ("value", "return", "terminated")
        )
        axis.plot(values, returns, "o-")
        axis.set(xlabel=name + UNITS[name], ylim=(min(0, *returns), None))
        axis.set_ylabel("return", color="C0")
        twin = axis.twinx()
        twin.plot(values, falls, "s--", color="C3")
        twin.set_ylim(0, 1.02)
        twin.set_ylabel("share of episodes terminated", color="C3")
        broken = [
            f"{value:g}" for value, share in zip(values, falls, strict=True) if share >= BROKEN
        ]
        table = tabulate(
            zip(values, returns, falls, strict=True), [name, "return", "terminated"], floatfmt=".3g"
        )
        texts.append(
            f"\n{table}\n" + (f"Breaks at {', '.join(broken)}." if broken else "Holds throughout.")
        )
    figure.savefig(file, dpi=90)
    return "\n".join([*texts, f"Plot: {file}"])
