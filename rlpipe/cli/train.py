"""`rlpipe train`: one run, a sweep or a study."""

from rlpipe.cli.status import status_table
from rlpipe.launch.summary import summarize
from rlpipe.launch.train import train
from rlpipe.prepare.request import Request
from rlpipe.prepare.trials import Trial, single_trial
from rlpipe.runs.folder import RunFolder
from rlpipe.search.sweep_runner import run_sweep, sweep_trials


def run(request: Request) -> int:
    """Train or resume the requested runs, and return the exit status."""
    if request.searches:
        from rlpipe.cli import search  # Optuna is an extra

        return search.run(request)
    if request.multirun:
        trials = sweep_trials(request)
        status = run_sweep(trials, request.typed)
    else:
        trials = [single_trial(request)]
        status = train(trials[0], request.typed)
    launcher = trials[0].config.launcher
    if (request.multirun or launcher.kind == "slurm") and not launcher.dry_run:
        _print_states(trials)
    return status


def _print_states(trials: list[Trial]) -> None:
    first, place = trials[0], RunFolder(trials[0].home).argument
    existing = [trial.folder for trial in trials if trial.folder.holds_run()]
    print(f"\n{status_table(existing, [t.name or '' for t in trials if t.folder not in existing])}")
    if first.name:
        print(f"Next:\n  rlpipe compare {place}\n  rlpipe status {place}\n  rlpipe ui")
    elif first.folder.status()["state"] == "finished":
        print(summarize(first.folder))
    else:
        print(f"Next: rlpipe status {place}")
