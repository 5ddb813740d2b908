"""Which config won. `rlpipe compare` and the trackers all rank by the score defined here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlpipe.config.changes import brief_label, fingerprint, label_keys, labels, telling_keys
from rlpipe.runs.report import SCORE, RunReport

LONGEST_LABEL = 40


@dataclass
class Group:
    """The runs of one config, which differ only in their seed."""

    values: dict[str, Any]
    runs: list[RunReport] = field(default_factory=list)
    label: str = ""  # the keys that differ from other groups, in full
    short_label: str = ""

    @property
    def finished(self) -> int:
        """How many of its runs have finished."""
        return sum(run.state == "finished" for run in self.runs)

    def evaluation(self, key: str = SCORE) -> tuple[float, float]:
        """The mean over seeds of the runs' latest evaluations, and its 95% interval."""
        return summarize([run.scores[key] for run in self.runs if key in run.scores])


def rank(runs: Sequence[RunReport]) -> list[Group]:
    """The runs grouped by config, best first. Configs that have no evaluation yet come last."""
    by_digest: dict[str, Group] = {}
    for run in runs:
        values = run.params | {"seed": None}
        by_digest.setdefault(fingerprint(values), Group(values)).runs.append(run)
    rows = [group.values for group in by_digest.values()]
    full = short = [label or "all" for label in labels(rows)]
    for choose in (label_keys, telling_keys):
        if max(map(len, short), default=0) > LONGEST_LABEL:
            keys = choose(rows)
            short = [brief_label(row, keys) for row in rows]
    for group, label, short_label in zip(
        by_digest.values(), _unique(full, by_digest), _unique(short, by_digest), strict=True
    ):
        group.label, group.short_label = label, short_label
    return sorted(by_digest.values(), key=lambda g: -np.nan_to_num(g.evaluation()[0], nan=-np.inf))


def mean_and_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the first axis: the mean, and half the width of Student's 95% interval."""
    count, mean = len(values), values.mean(axis=0)
    if count < 2:
        return mean, mean * np.nan
    from scipy.special import stdtrit

    return mean, stdtrit(count - 1, 0.975) * values.std(axis=0, ddof=1) / np.sqrt(count)


def summarize(values: Sequence[float]) -> tuple[float, float]:
    """`mean_and_interval` of some seeds' results. What cannot be known is NaN."""
    if not values:
        return np.nan, np.nan
    with np.errstate(all="ignore"):
        mean, half = mean_and_interval(np.array(values, float))
    return float(mean), float(half)


def with_interval(mean: float, half: float) -> str:
    """As in `12.5 ± 0.3`."""
    if not np.isfinite(mean):
        return "-"
    return f"{mean:.4g}" + (f" ± {half:.2g}" if np.isfinite(half) else "")


def _unique(names: list[str], by_digest: dict[str, Group]) -> list[str]:
    counts = Counter(names)
    pairs = zip(names, by_digest, strict=True)
    return [name if counts[name] == 1 else f"{name} #{digest[:4]}" for name, digest in pairs]
