"""A sweep's parent run in MLflow, which groups its trials and shows their ranking."""

import contextlib
import re
from pathlib import Path
from typing import Any

from filelock import FileLock

from rlpipe.errors import UserError
from rlpipe.runs.folder import find_all_runs
from rlpipe.runs.study import Study
from rlpipe.tracking.mlflow.labels import (
    DESCRIPTION,
    LONGEST_DESCRIPTION,
    NAME,
    set_labels,
    set_tags,
    user_tags,
)
from rlpipe.tracking.mlflow.store import LOCK_WAIT_S, Store
from rlpipe.tracking.ranking import Ranking, rank_folder, with_interval
from rlpipe.tracking.report import RunReport
from rlpipe.tracking.sinks import markdown

HEADING = "#### Ranking by the latest evaluation"
INTERVAL = "± is the half-width of the 95% confidence interval of the mean over the seeds."
SHOWN = 20  # configs in the description; ranking.md has them all
Standings = tuple[list[str], list[list[Any]], dict[str, str]]  # headers, rows, the winner's tags


def find_parent(store: Store, experiment_name: str, trial: RunReport) -> tuple[str, str]:
    """The ids of the experiment and of the trial's parent run, each created if necessary."""
    sweep, uid = trial.folder.path.parent, trial.status["sweep"]
    with contextlib.ExitStack() as stack:
        if store.file is None:  # a server has no lock, and only one trial may create the parent
            waiting, store.max_idle_s = store.max_idle_s, LOCK_WAIT_S + 1
            with contextlib.suppress(OSError):  # nothing trains in a read-only folder
                stack.enter_context(FileLock(sweep / ".mlflow.lock", timeout=LOCK_WAIT_S))
            store.max_idle_s = waiting
        experiment = store.experiment(experiment_name)
        parent = store.find_run(experiment, uid)
        if parent is None:
            start = min(run.start_time for run in _trials(sweep, uid) or [trial])
            parent = store.create_run(experiment, uid, _default_name(sweep), start)
            store.client.set_terminated(parent.info.run_id, end_time=int(trial.end_time * 1000))
    return experiment, parent.info.run_id


def update_parent(store: Store, run_id: str, sweep: Path, uid: str) -> None:
    """Write the ranking of `rlpipe compare` to the parent run, without the deleted trials."""
    client, trials = store.client, _trials(sweep, uid)
    parent = client.get_run(run_id)
    if not trials or parent.info.lifecycle_stage != "active":
        return
    latest = max(trials, key=lambda run: run.end_time)
    swept, launch = latest.swept, latest.launch
    name = launch.name if launch.name and "name" not in swept else _default_name(sweep)
    labels = {NAME: name, **user_tags(latest.tags)}
    set_labels(client, parent, labels, {_default_name(sweep)})

    deleted = store.deleted_uids(parent.info.experiment_id)
    gone = {run.folder.path.name for run in trials if run.status["uid"] in deleted}
    kept = [run for run in trials if run.step is not None and run.status["uid"] not in deleted]
    ranking, study = rank_folder(kept, Study.at(sweep))
    above, below = _users_notes(parent.data.tags.get(DESCRIPTION, ""))
    headers, rows, tags = _study_ranking(study, gone) if study else _sweep_ranking(ranking)
    remarks = [] if study else [ranking.basis, "" if ranking.winner else ranking.verdict]
    remarks += [INTERVAL] if any("±" in row[2] for row in rows) else []
    heading = "\n\n".join([HEADING, *(markdown.prose(line) for line in remarks if line)])
    tags[DESCRIPTION] = _description(above or launch.notes or "", heading, headers, rows, below)
    tags["exp_dir"] = str(sweep)
    for stale in {"best", "best_trial"} & parent.data.tags.keys() - tags.keys():
        client.delete_tag(run_id, stale)
    if parent.data.tags.get(DESCRIPTION) != tags[DESCRIPTION] or len(rows) > SHOWN:
        client.log_text(run_id, f"{heading}\n\n{markdown.table(headers, rows)}\n", "ranking.md")
    set_tags(client, parent, tags)
    end = max(int(latest.end_time * 1000), parent.info.start_time)
    if (parent.info.status, parent.info.end_time) != ("FINISHED", end):  # it only groups its trials
        client.set_terminated(run_id, end_time=end)


def _default_name(sweep: Path) -> str:
    return f"sweep {sweep.name}"


def _trials(sweep: Path, uid: str) -> list[RunReport]:
    """The trials of a sweep that have results. Empty if `sweep` is not a sweep's folder."""
    trials = []
    for folder in find_all_runs(sweep) if (sweep / ".sweep").exists() else []:
        with contextlib.suppress(UserError, OSError):  # `status` and `compare` report damage
            has_results = folder.metrics_file.exists() or folder.eval_file.exists()
            if has_results and folder.status().get("sweep") == uid:
                trials.append(RunReport(folder))
    return trials


def _users_notes(description: str) -> tuple[str, str]:
    """The text above the ranking's heading, and that below its table."""
    above, _, rest = description.partition(HEADING)
    table = re.search(r"(?ms)^(`{3,})$.*?^\1$(\s*All \d+ configs are in the artifact \S+)?", rest)
    return above.strip(), rest[table.end() :].strip() if table else ""


def _description(
    notes: str, heading: str, headers: list[str], rows: list[list[Any]], below: str
) -> str:
    """The notes, the heading and as many rows of the ranking as MLflow's limit allows."""
    for shown in range(SHOWN, -1, -1):
        rest = f"All {len(rows)} configs are in the artifact ranking.md." if rows[shown:] else ""
        text = "\n\n".join(
            filter(None, [notes, heading, markdown.table(headers, rows[:shown]), rest, below])
        )
        if len(text) <= LONGEST_DESCRIPTION:
            break
    return text[:LONGEST_DESCRIPTION]


def _winners(ranking: Ranking) -> dict[str, str]:
    """The tags that name the best config and its best seed. Empty if its lead may be noise."""
    group, score = ranking.winner, ranking.score
    if not (group and score):
        return {}
    results = {run.name: x for run in group.runs if (x := run.result(score.metric)) is not None}
    name = max(results, key=lambda name: score.sign * results[name])
    return {
        "best": f"{group.short_label}: {with_interval(*group.summary(score.metric))}",
        "best_trial": f"{name}: {results[name]:.4g}",
    }


def _sweep_ranking(ranking: Ranking) -> Standings:
    rows = [
        [
            place,
            group.short_label,
            with_interval(*group.summary(ranking.metric)),
            f"{group.finished} of {len(group.runs)}",
            sum(len(run.incidents) for run in group.runs) or "",
        ]
        for place, group in zip(ranking.places, ranking.groups, strict=True)
    ]
    headers = ["rank", "config", ranking.metric, "seeds finished", "incidents"]
    return headers, rows, _winners(ranking)


def _study_ranking(study: Study, gone: set[str]) -> Standings:
    ranked = study.ranked([trial for trial in study.trials() if trial.name not in gone])
    rows = [
        [place, trial.name, "" if trial.value is None else f"{trial.value:.4g}", trial.state]
        for place, trial in enumerate(ranked, 1)
    ]
    best = study.winner(ranked)
    tags = dict.fromkeys(("best", "best_trial"), f"{best.name}: {best.value:.4g}") if best else {}
    return ["rank", "trial", study.record.search.metric, "state"], rows, tags
