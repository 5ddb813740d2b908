"""The outputs of a fit: fit.json, its table and plot, and the keys for a robot's YAML."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from rlpipe.identify.fit import LEVEL, Fit, Replay
from rlpipe.identify.problem import DELAY
from rlpipe.identify.rig import FIELDS, KINDS, Rig
from rlpipe.robots.names import some
from rlpipe.tracking.plots import panels

Record = dict[str, Any]
FORMAT = 1
UNITS = ("kg m²", "N m s/rad", "N m", "rad")


def record_of(fit: Fit, replays: Sequence[Replay], rig: Rig, whole: Rig) -> Record:
    """The contents of fit.json. `whole` is the rig with all of the robot's servos."""
    names, logged = whole.servos.names, rig.servos.names
    keys = [*(f"{joint}.{kind}" for joint in logged for kind in KINDS), "delay_s"]
    causes = {keys[place]: cause for place, cause in sorted(fit.unidentified.items())}
    absent = [joint for joint in names if joint not in logged]
    causes |= {f"{joint}.{kind}": "it is not in the log" for joint in absent for kind in KINDS}
    values = dict(zip(names, whole.priors, strict=True))
    values |= dict(zip(logged, fit.values[:DELAY].reshape(-1, len(KINDS)), strict=True))
    ends = np.column_stack([fit.low, fit.high])
    intervals = dict(zip(logged, ends[:DELAY].reshape(-1, len(KINDS), 2), strict=True))
    return {
        "format": FORMAT,
        "logs": [replay.log.name for replay in replays],
        "joints": {j: dict(zip(KINDS, _rounded(row), strict=True)) for j, row in values.items()},
        "delay_s": _rounded(fit.values[DELAY]),
        "unidentified": list(causes),
        "unidentified_because": causes,
        "level": LEVEL,
        "intervals": {
            j: dict(zip(KINDS, _rounded(it), strict=True)) for j, it in intervals.items()
        },
        "delay_interval_s": _rounded(ends[DELAY]),
        "rms_before": _rms(replays, "before"),
        "rms_after": _rms(replays, "after"),
        "rms_by_joint": {
            j: [_rms(replays, when, j) for when in ("before", "after")] for j in logged
        },
        "kp": dict(zip(logged, _rounded(rig.servos.kp), strict=True)),
        "kd": dict(zip(logged, _rounded(rig.servos.kd), strict=True)),
    }


def _rounded(values: Any) -> Any:
    return np.vectorize(lambda value: float(f"{value:.4g}") + 0)(np.round(values, 9)).tolist()


def _rms(replays: Sequence[Replay], when: str, joint: str | None = None) -> float:
    """The RMS error in rad on the held-out rows, `before` or `after` the fit."""
    gaps = [
        (getattr(it, when) - it.log.positions)[it.held_out, index]
        for it in replays
        for index, name in enumerate(it.log.joints)
        if joint in (None, name)
    ]
    return _rounded(np.sqrt(np.mean(np.concatenate(gaps) ** 2)))


def summary(record: Record) -> str:
    """Format fit.json for the terminal: parameters, errors, and what is unidentified."""
    unidentified = record["unidentified_because"]

    def cell(key: str, value: float, low: float, high: float) -> str:
        return f"({value:.3g})" if key in unidentified else f"{value:.3g} [{low:.3g}, {high:.3g}]"

    rows = [
        [
            joint,
            *(cell(f"{joint}.{k}", record["joints"][joint][k], *ends[k]) for k in KINDS),
            " -> ".join(f"{1e3 * rms:.1f}" for rms in record["rms_by_joint"][joint]),
        ]
        for joint, ends in record["intervals"].items()
    ]
    heads = ["", *(f"{k}\n{unit}" for k, unit in zip(KINDS, UNITS, strict=True)), "error\nmrad"]
    delay = cell("delay_s", *1e3 * np.array([record["delay_s"], *record["delay_interval_s"]]))
    before, after = record["rms_before"], record["rms_after"]
    lines = [
        tabulate(rows, heads, disable_numparse=True),
        f"Delay: {delay} ms. In square brackets are {record['level']:.0%} intervals.",
        f"Error on the held-out part: {1e3 * before:.1f} mrad before, and {1e3 * after:.1f} after.",
    ]
    if unidentified:
        lines.append(
            "The log does not settle these values, which keep their priors (in parentheses):"
        )
    for cause in dict.fromkeys(unidentified.values()):
        keys = [key.rpartition(".") for key, own in unidentified.items() if own == cause]
        for kind in dict.fromkeys(kind for *_, kind in keys):
            joints = some(joint for joint, _, own in keys if own == kind)
            lines.append(f"  {kind}{f' of {joints}' if joints else ''}: {cause}")
    if after > before:
        lines.append(
            "Warning: on the held-out part the fit is worse than the file's values. Do not train "
            "on it. Check in the plot whether the robot touched something, or its base moved."
        )
    return "\n".join(lines)


def robot_keys(record: Record) -> Record:
    """The keys of `robot` that hold the fit, and the ranges of its randomisation."""
    logged, is_unidentified = record["intervals"], record["unidentified"].__contains__

    def centred(value: float, ends: list[float], most: float = np.inf) -> list[float]:
        half = min(np.abs(np.subtract(ends, value)).max(), most)
        return _rounded([value - half, value + half])

    def spread(joint: str, kind: str) -> list[float]:
        value = record["joints"][joint][kind]
        if kind == "bias":
            return (
                [0, 0] if is_unidentified(f"{joint}.bias") else centred(value, logged[joint][kind])
            )
        # A light link's servo would be unstable without any armature.
        return centred(value, logged[joint][kind], value / 2 if kind == "armature" else value)

    keys: Record = {
        kind: {joint: record["joints"][joint][kind] for joint in logged} for kind in FIELDS
    }
    keys["randomization"] = {k: {joint: spread(joint, k) for joint in logged} for k in KINDS}
    latency = centred(record["delay_s"], record["delay_interval_s"], record["delay_s"])
    return keys | ({} if is_unidentified("delay_s") else {"latency": latency})


def plot_replays(replays: Sequence[Replay], file: Path) -> None:
    """Plot each joint's log against its simulation, and beside it the error before and after."""
    shown = [(it, index) for it in replays for index in range(len(it.log.joints))]
    titles = [it.log.joints[i] + (f", {it.log.name}" if replays[1:] else "") for it, i in shown]
    figure, axes = panels([text for t in titles for text in (t, "simulation minus log")], "s", 4)
    for (replay, index), whole, errors in zip(shown, axes[::2], axes[1::2], strict=True):
        time, logged = replay.log.time, replay.log.positions[:, index]
        whole.plot(time, replay.log.targets[:, index], color="0.8", lw=0.6, label="target")
        whole.plot(time, logged, color="k", lw=1.4, label="log")
        whole.plot(time, replay.after[:, index], color="C1", lw=0.7, label="fitted")
        for name, path, colour in (("before", replay.before, "C0"), ("fitted", replay.after, "C1")):
            errors.plot(time, 1e3 * (path[:, index] - logged), color=colour, lw=0.6, label=name)
        for axis, unit in ((whole, "rad"), (errors, "mrad")):
            axis.axvspan(
                time[replay.held_out][0], time[-1], color="C2", alpha=0.1, label="held out"
            )
            axis.set_ylabel(unit)
    for axis in axes[:2]:
        axis.legend(fontsize="small", loc="upper left")
    figure.savefig(file, dpi=80)
