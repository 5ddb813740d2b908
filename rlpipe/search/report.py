"""What `rlpipe status` and `rlpipe compare` show of a study."""

import shlex
from collections import Counter

from tabulate import tabulate

from rlpipe.config.sections.search import as_overrides
from rlpipe.launch.state import current_state, damage_notes, failure_notes, jobs_of
from rlpipe.runs.study import Study, StudyTrial
from rlpipe.tracking.ranking import has_significant_lead


def study_table(study: Study, trials: list[StudyTrial]) -> str:
    """A table of the trials, followed by their failures, the totals and the best trial."""
    keys = list(study.record.space)
    jobs = jobs_of([status for t in trials if t.seeds_to_run() for _, status in t.runs.values()])
    rows, remarks = [], []
    for trial in trials:
        name = study.folder(trial.number).path.name
        rows.append([name, *_progress(trial, jobs), *map(trial.params.get, keys)])
        for run, status in trial.runs.values():
            notes = failure_notes(status) + (damage_notes(run, status) if run.holds_run() else [])
            remarks += [f"{run.path.name}: {note}" for note in notes]
    headers = ["trial", "state", "steps", study.record.search.metric, *keys]
    table = tabulate(rows, headers, disable_numparse=True)
    return "\n".join([table, *remarks, "", _totals(study, trials), *_best(study, trials)])


def analyze_study(study: Study) -> tuple[str, bytes]:
    """The tables of the ranked trials and of each key's importance, and the study's PNG figure."""
    from rlpipe.search import history, optimizer  # Optuna is an extra

    trials = study.trials()
    shares = optimizer.importances(study, trials)
    ordered = study.ranked(trials) + [trial for trial in trials if trial.state == "unfinished"]
    tables = [study_table(study, ordered)]
    if shares:
        tables.append(tabulate(shares.items(), ["key", "importance"], floatfmt=".2f"))
    return "\n\n".join(tables), history.draw(study, trials, shares)


def _progress(trial: StudyTrial, jobs: dict[str, str]) -> list[str]:
    """A trial's cells for its state, its steps and its latest score."""
    state, score = str(trial.state), trial.value
    if trial.state == "unfinished":
        state = current_state(*trial.runs[max(trial.runs)], jobs) if trial.seeds_to_run() else state
        state = "waiting" if state == "finished" else state  # for its next seed
        score = next(reversed(trial.reports.values()), None)
    return [state, f"{trial.steps:,}", "" if score is None else f"{score:.4g}"]


def _totals(study: Study, trials: list[StudyTrial]) -> str:
    search = study.record.search
    counts = ", ".join(f"{n} {state}" for state, n in Counter(t.state for t in trials).items())
    seeds = f", the mean of {search.seeds} seeds" if search.seeds > 1 else ""
    return (
        f"Study: {len(trials)} of {search.trials} trials ({counts or 'none begun'}) in "
        f"{sum(trial.steps for trial in trials):,} steps, to {search.direction} {search.metric}"
        f"{seeds}."
    )


def _best(study: Study, trials: list[StudyTrial]) -> list[str]:
    finished = [trial for trial in study.ranked(trials) if trial.state == "finished"]
    if not finished:
        return []
    best = finished[0]
    values = shlex.join(as_overrides(study.record.space, best.params))
    lines = [f"Best: {study.folder(best.number).path.name}, with {best.value:.4g}: {values}"]
    results = [[outcome["value"] for outcome in trial.outcomes.values()] for trial in finished]
    if not has_significant_lead(results, -1 if study.record.search.direction == "minimize" else 1):
        lines.append("Its lead may be noise: train the best trials again with other seeds.")
    return lines
