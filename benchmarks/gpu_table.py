"""The figures of `gpu.py`, set against their targets."""

from dataclasses import dataclass, field

from peer_protocol import Result
from tabulate import tabulate
from walk_time import Walked

SPEED_RATIO, KEPT_SHARE, WALK_S, WALK_RATIO, MEMORY_ERROR = 1.3, 0.85, 30, 0.5, 0.25

Row = tuple[list[str], bool | None]  # what was measured, and whether it meets the target


@dataclass
class Figures:
    """By the name of the library or engine. In place of a figure, text says why there is none."""

    steps_per_s: dict[str, float | str] = field(default_factory=dict)
    bare_and_rollout: dict[str, tuple[float, float] | str] = field(default_factory=dict)
    walk: dict[str, Walked | Result | str] = field(default_factory=dict)
    estimate_and_peak: dict[str, tuple[float, float] | str] = field(default_factory=dict)


def table(figures: Figures, judge: bool) -> str:
    """The four rows. A target is left unjudged if a figure that it needs is missing."""
    speed = f"{SPEED_RATIO}x the faster\npeer or more"
    walk = f"{WALK_S} s or less, and\n{WALK_RATIO}x the faster\npeer or less"
    rows = [
        ("Training steps/s", speed, _speed(figures)),
        ("Bare engine's speed\nkept in the rollout", f"{KEPT_SHARE:.0%} or more", _kept(figures)),
        ("Launch to 0.15 m/s\nwith a real gait,\nwarm cache", walk, _walk(figures)),
        ("Memory estimate", f"within {MEMORY_ERROR:.0%}\nof the peak", _memory(figures)),
    ]
    verdicts = {True: "met", False: "MISSED", None: "unknown"}
    cells = [
        [name, target, "\n".join(lines) or "not run", verdicts[met if judge else None]]
        for name, target, (lines, met) in rows
    ]
    return tabulate(cells, ["", "Target", "Measured", ""], "grid")


def _speed(figures: Figures) -> Row:
    speeds = figures.steps_per_s
    lines = [f"{name}: {x if isinstance(x, str) else f'{x:,.0f}'}" for name, x in speeds.items()]
    peers = {name: x for name, x in speeds.items() if not isinstance(x, str)}
    complete, ours = len(peers) == len(speeds), peers.pop("rlpipe", None)
    if ours is None or not peers:
        return lines, None
    fastest = max(peers, key=peers.__getitem__)
    ratio = ours / peers[fastest]
    return [*lines, f"{ratio:.2f}x {fastest}"], _verdict(ratio >= SPEED_RATIO, complete)


def _kept(figures: Figures) -> Row:
    lines, met = [], None
    for engine, figure in figures.bare_and_rollout.items():
        if isinstance(figure, str):
            lines.append(f"{engine}: {figure}")
            continue
        bare, rollout = figure
        lines.append(f"{engine}: {rollout / bare:.0%} ({rollout:,.0f} of {bare:,.0f} steps/s)")
        met = rollout / bare >= KEPT_SHARE
    return lines, met


def _walk(figures: Figures) -> Row:
    lines, bounds, ours = [], {}, None
    for name, figure in figures.walk.items():
        if isinstance(figure, Walked):
            ours, error = figure, figure.scores["velocity_error"]
            when = "" if ours.walks else "not within "
            figure = f"{when}{ours.seconds:.0f} s, at {error:.2f} m/s"
        elif isinstance(figure, Result):
            bounds[name], figure = _peer_walk(figure)
        lines.append(f"{name}: {figure}")
    if ours is None:
        return lines, None
    met = ours.walks and ours.seconds <= WALK_S
    if ours.walks and bounds:
        fastest = min(bounds, key=bounds.__getitem__)
        ratio = ours.seconds / bounds[fastest]
        lines.append(f"at most {ratio:.2f}x {fastest}")
        met = met and ratio <= WALK_RATIO
    return lines, _verdict(met, 0 < len(bounds) == len(figures.walk) - 1)


def _peer_walk(result: Result) -> tuple[float, str]:
    """The time of the last test that the peer failed, which is the reading most in its favour."""
    *earlier, last = result.scores
    end = f"{last['seconds']:.0f} s, at {last['velocity_error']:.2f} m/s"
    if not result.walks:
        return last["seconds"], f"not within {end}"
    before = (earlier or [last])[-1]["seconds"]
    return before, f"{before:.0f} to {end}"


def _memory(figures: Figures) -> Row:
    lines, errors = [], []
    for engine, figure in figures.estimate_and_peak.items():
        if isinstance(figure, str):
            lines.append(f"{engine}: {figure}")
            continue
        estimate, peak = figure
        errors.append(estimate / peak - 1)
        lines.append(f"{engine}: {errors[-1]:+.0%} ({estimate:.2f} for {peak:.2f} GB)")
    met = all(abs(error) <= MEMORY_ERROR for error in errors)
    return lines, _verdict(met, 0 < len(errors) == len(lines))


def _verdict(met: bool, complete: bool) -> bool | None:
    """Further figures could spoil a success, but could not mend a miss."""
    return met if complete or not met else None
