"""Running a sweep: placing, checking, naming and dispatching its trials."""

from collections import Counter

from rlpipe.config.changes import brief_label, chosen_values, telling_keys
from rlpipe.config.validate import flatten
from rlpipe.launch.dispatch import dispatch, prepare_trials
from rlpipe.launch.environment import clear_cache
from rlpipe.prepare.request import Request
from rlpipe.prepare.resume import has_begun
from rlpipe.prepare.trials import Trial, check_trials, requested_configs, with_stored_values
from rlpipe.runs.folder import RunFolder, find_runs
from rlpipe.search.shared_inputs import require_same_inputs
from rlpipe.search.sweep import place_trials, sweep_id


def sweep_trials(request: Request) -> list[Trial]:
    """The config and the folder of each trial of a command with -m."""
    placed = place_trials(*requested_configs(request))
    return [with_stored_values(trial, request.typed) for trial in placed]


def run_sweep(trials: list[Trial], typed: list[str]) -> int:
    """Train or resume the trials, and return the exit status. `typed` are the overrides."""
    check_trials(trials, typed)
    if trials[0].config.xla.clear_cache:
        clear_cache()
    return dispatch(trials, _prepare)


def _prepare(trials: list[Trial]) -> list[RunFolder]:
    _require_same_inputs(trials)
    ready = prepare_trials(trials)
    _name_trials(trials)
    return ready


def _require_same_inputs(trials: list[Trial]) -> None:
    """Raise UserError if new trials would use files that changed since the earlier ones."""
    new = [t for t in trials if not (has_begun(t.folder) or t.config.accept_changes)]
    for sweep in {trial.folder.path.parent for trial in new}:
        own = [(t.config, t.folder.origin) for t in new if t.folder.path.parent == sweep]
        require_same_inputs(sweep, own)


def _name_trials(trials: list[Trial]) -> None:
    """Name each run of a sweep by its swept values, then by any others that distinguish it."""
    for sweep in {trial.folder.path.parent for trial in trials}:
        asked = {
            trial.folder.path: flatten(trial.config.to_dict()) | {"exp_dir": None}
            for trial in trials
            if trial.folder.path.parent == sweep
        }
        keys, runs = telling_keys(list(asked.values())), find_runs(sweep)
        rows = [chosen_values(run.config()) for run in runs]
        swept = [
            {key: asked[run.path].get(key) for key in keys}
            if keys and run.path in asked
            else run.status().get("swept") or {}
            for run in runs
        ]
        telling = {own: telling_keys(rows, own) for own in set(map(tuple, swept))}
        names = [
            brief_label(own | row, telling[tuple(own)]) or "default"
            for own, row in zip(swept, rows, strict=True)
        ]
        counts = Counter(names)
        for run, name, own in zip(runs, names, swept, strict=True):
            unique = name if counts[name] == 1 else f"{name} #{run.path.name[-4:]}"
            run.update_status(sweep=sweep_id(sweep), name=unique, swept=own)
