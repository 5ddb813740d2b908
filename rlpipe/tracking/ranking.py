"""Ranking configs across seeds, for both `rlpipe compare` and the trackers."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlpipe.config.changes import (
    brief_label,
    fingerprint,
    label_keys,
    labels,
    telling_keys,
)
from rlpipe.config.scores import AUTO, RETURN, Score, choose_score, defining_values, unequal_parts
from rlpipe.runs.study import Study
from rlpipe.tracking.bootstrap import improvement
from rlpipe.tracking.report import RunReport

LONGEST_LABEL = 40


@dataclass
class Group:
    """The runs of one config, code and model, each with another seed."""

    values: dict[str, Any]
    digests: dict[str, str]  # of the code, the model and the policies that the config names
    runs: list[RunReport] = field(default_factory=list)
    label: str = ""  # the keys that differ from other groups, in full
    short_label: str = ""

    @property
    def finished(self) -> int:
        """The number of the group's runs that have finished."""
        return sum(run.state == "finished" for run in self.runs)

    def results(self, metric: str) -> list[float]:
        """The result of each seed that has one."""
        return [value for run in self.runs if (value := run.result(metric)) is not None]

    def summary(self, metric: str) -> tuple[float, float]:
        """A metric's mean over the seeds, and the half-width of its 95% interval."""
        return summarize(self.results(metric))


@dataclass(frozen=True)
class Ranking:
    """Groups of runs, best first. Those that have no result yet come last."""

    groups: list[Group]
    score: Score | None  # None if no metric is comparable between the groups
    repeats: dict[RunReport, RunReport]  # each duplicate of a seed, and the run that counts for it
    definitions: list[dict[str, Any]]  # each group's config keys and code

    @property
    def metric(self) -> str:
        """The metric to show first. It is the return if there is no score."""
        return self.score.metric if self.score else RETURN

    @property
    def places(self) -> list[str]:
        """Each group's rank. All are empty if there is no score."""
        return [str(place) if self.score else "" for place in range(1, len(self.groups) + 1)]

    def unequal(self, metric: str) -> list[str]:
        """The keys that define a metric, and whose value or code differs between the groups."""
        keys = unequal_parts(metric, self.definitions)
        return [
            f"the code of {key.removesuffix('.<code>')}" if key.endswith(".<code>") else key
            for key in keys
        ]

    @property
    def winner(self) -> Group | None:
        """The first group, if it leads all others by more than the noise between seeds."""
        if not self.score or self.unequal(self.metric):
            return None
        results = [own for group in self.groups if (own := group.results(self.metric))]
        return self.groups[0] if has_significant_lead(results, self.score.sign) else None

    @property
    def basis(self) -> str:
        """A sentence that names the ranking metric, and why it was chosen."""
        unequal = self.unequal(RETURN)
        why = f"Returns are not comparable, as {unequal[0]} differs. " if unequal else ""
        if not self.score:
            return (
                f"{why}Not ranked: the runs share no metric of their own in task.scores. "
                "Name one with compare.metric=eval/NAME and compare.direction."
            )
        first = "highest" if self.score.sign > 0 else "lowest"
        return f"{why}Ranked by {self.metric}, {first} first."

    @property
    def verdict(self) -> str:
        """A sentence that names the winner, or says why there is none. Empty for one group."""
        counts = [n for group in self.groups if (n := len(group.results(self.metric)))]
        if not self.score or len(counts) < 2:
            return ""
        if winner := self.winner:
            return f"Best: {winner.label}"
        if unequal := self.unequal(self.metric):
            return f"No winner: {self.metric} depends on {unequal[0]}, in which the runs differ."
        if min(counts) < 2:
            return "No winner: with one seed, a lead cannot be told from noise. Add seed=0,1,2."
        return "No winner: the lead is within the noise between seeds. More seeds may tell."

    @property
    def odds(self) -> str:
        """For two groups, a sentence on the probability that the first is better."""
        if not self.score or len(self.groups) != 2 or self.unequal(self.metric):
            return ""
        results = [self.score.sign * np.array(group.results(self.metric)) for group in self.groups]
        if not all(map(len, results)):
            return ""
        if min(map(len, results)) < 2:
            return "With one seed there is no interval, and no probability that one is better."
        share, low, high = improvement(*results)
        return (
            f"A run of {self.groups[0].short_label} beats one of {self.groups[1].short_label} with "
            f"a probability of {share:.2f} (95% bootstrap interval: {low:.2f} to {high:.2f})."
        )


def rank(runs: Sequence[RunReport], metric: str = AUTO, direction: str = AUTO) -> Ranking:
    """Group runs by config and sort the groups. `auto` defers to the runs' `compare` section."""
    groups, repeats = _grouped(runs)
    _label(groups)
    named = {(it.metric, it.direction) for run in runs if (it := run.launch.compare).metric != AUTO}
    if len(named) == 1 and metric in (AUTO, (own := named.pop())[0]):
        metric, direction = own[0], own[1] if direction == AUTO else direction
    definitions = _definitions(groups)
    configs = [group.runs[0].launch for group in groups]
    if score := choose_score(metric, direction, configs, definitions) if groups else None:
        means = {id(group): score.sign * group.summary(score.metric)[0] for group in groups}
        groups.sort(key=lambda group: -np.nan_to_num(means[id(group)], nan=-np.inf))
    return Ranking(groups, score, repeats, definitions)


def rank_folder(runs: Sequence[RunReport], study: Study | None) -> tuple[Ranking, Study | None]:
    """Rank a folder's runs, by the objective of its `study` if it has one. Also returns the study.

    A study that ranks by return, although its trials' rewards differ, is ignored, and gives None.
    """
    if study:
        ranking = rank(runs, study.record.search.metric, study.record.search.direction)
        if not (ranking.metric == RETURN and ranking.unequal(RETURN)):
            return ranking, study
    return rank(runs), None


def has_significant_lead(results: Sequence[Sequence[float]], sign: int) -> bool:
    """Whether the first group's results beat every other group's, by Welch's t-test at 95%.

    `results` has one value per seed for each group, and `sign` is -1 if less is better. The answer
    is False if any group has fewer than two seeds.
    """
    if len(results) < 2 or min(map(len, results)) < 2:
        return False
    from scipy.stats import ttest_ind

    with warnings.catch_warnings(action="ignore"):  # about seeds with equal results
        tests = (ttest_ind(results[0], other, equal_var=False) for other in results[1:])
        return all(test.pvalue < 0.05 and sign * test.statistic > 0 for test in tests)


def summarize(values: Sequence[float]) -> tuple[float, float]:
    """The mean, and half the width of Student's 95% interval. NaN where values are too few."""
    if (count := len(values)) < 2:
        return float(values[0]) if count else np.nan, np.nan
    from scipy.special import stdtrit

    with np.errstate(all="ignore"):
        error = np.std(values, ddof=1) / np.sqrt(count)
        return float(np.mean(values)), float(stdtrit(count - 1, 0.975) * error)


def with_interval(mean: float, half: float) -> str:
    """Format a mean and the half-width of its interval, as in `12.5 ± 0.3`."""
    if not np.isfinite(mean):
        return "-"
    return f"{mean:.4g}" + (f" ± {half:.2g}" if np.isfinite(half) else "")


def _grouped(runs: Sequence[RunReport]) -> tuple[list[Group], dict[RunReport, RunReport]]:
    """Group the runs, and map each duplicate of a seed to the run that counts for it.

    The run that trained furthest counts. In a tie, an original goes before its copy.
    """

    def progress(run: RunReport) -> tuple[int, bool]:
        return run.step or 0, run.status["path"] == str(run.folder.path)

    groups: dict[str, Group] = {}
    for run in runs:
        values, digests = run.params | {"seed": None}, run.ingredients.digests
        groups.setdefault(fingerprint(values | digests), Group(values, digests)).runs.append(run)
    repeats = {}
    for group in groups.values():
        counted: dict[int, RunReport] = {}
        for run in sorted(group.runs, key=progress, reverse=True):
            if counted.setdefault(run.config.seed, run) is not run:
                repeats[run] = counted[run.config.seed]
        group.runs = [run for run in group.runs if run not in repeats]
    return list(groups.values()), repeats


def _label(groups: list[Group]) -> None:
    """Label each group by the config keys that differ, and if needed by differing digests."""
    rows = [group.values for group in groups]
    full = short = labels(rows)
    for choose in (label_keys, telling_keys):
        if max(map(len, short), default=0) > LONGEST_LABEL:
            keys = choose(rows)
            short = [brief_label(row, keys) for row in rows]
    configs = list(map(fingerprint, rows))
    for group, config, label, short_label in zip(groups, configs, full, short, strict=True):
        alike = [g.digests for g, other in zip(groups, configs, strict=True) if other == config]
        files = [f"{name}={group.digests.get(name)}" for name in telling_keys(alike)]
        group.label, group.short_label = (
            " ".join(filter(None, [text, *files])) or "all" for text in (label, short_label)
        )
    full_counts = Counter(group.label for group in groups)
    short_counts = Counter(group.short_label for group in groups)
    for group, config in zip(groups, configs, strict=True):
        if full_counts[group.label] > 1:
            group.label += f" #{config[:4]}"
        if short_counts[group.short_label] > 1:
            group.short_label += f" #{config[:4]}"


def _definitions(groups: list[Group]) -> list[dict[str, Any]]:
    """Each group's config keys, and under `KEY.<code>` the code that each term was scored with.

    A run that has no record of its code is assumed to have the same code as the others.
    """
    codes = [
        {f"{key}.<code>": versions[-1] for key, versions in group.runs[0].ingredients.code.items()}
        for group in groups
    ]
    known = {key: digest for code in codes for key, digest in code.items()}
    return [
        defining_values(group.runs[0].config) | known | code
        for group, code in zip(groups, codes, strict=True)
    ]
