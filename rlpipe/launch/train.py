"""Training one run, here or on Slurm. The command line and `rlpipe.train` both call this."""

from rlpipe.launch.dispatch import dispatch
from rlpipe.launch.environment import clear_cache
from rlpipe.launch.local import run_here
from rlpipe.prepare.trials import Trial, check_trials


def train(trial: Trial, typed: list[str]) -> int:
    """Train or resume the run, and return the exit status. `typed` are the command's overrides."""
    check_trials([trial], typed)
    if trial.config.xla.clear_cache:
        clear_cache()
    if trial.config.launcher.kind == "local":
        return run_here(trial.config, trial.folder)
    return dispatch([trial])
