"""Submitting prepared run folders to Slurm, through submitit, and waiting for them."""

import contextlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rlpipe.config.concealment import NAMED_URIS
from rlpipe.config.sections.launcher import Launcher
from rlpipe.config.validate import to_yaml, updated
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch.environment import jax_environment
from rlpipe.launch.slurm import node
from rlpipe.launch.slurm.queue import JOB_NAME, job_state, job_states, queued_state
from rlpipe.launch.slurm.site_variables import site_variables, submitting
from rlpipe.runs.folder import RunFolder
from rlpipe.system.secrets import REFERENCE, reveal

log = logging.getLogger(__name__)

FIRST_POLL_S, POLL_S = 30, 60  # between calls of squeue, to spare the site's controller
FOLDERS_PER_S = 50  # the rate of reading status files, to spare the shared file system


def parameters(launcher: Launcher, trials: int) -> dict[str, Any]:
    """submitit's parameters of a job, or of an array of `trials` jobs."""
    # submitit quotes as a shell would, but sbatch drops a backslash even between single quotes.
    options = {
        name: value if value is True else value.replace("\\", "\\\\")
        for name, value in launcher.sbatch_options().items()
        if value is not False
    }
    setup = [REFERENCE.sub(r"${\1}", line) for line in launcher.setup]  # as a shell writes it
    return {
        "job_name": JOB_NAME,
        "nodes": launcher.nodes,
        "ntasks_per_node": 1,
        "cpus_per_task": launcher.cpus,
        "time": launcher.timeout_min,
        # At most a quarter of the time limit, since Slurm may signal a minute earlier still.
        "signal_delay_s": min(launcher.signal_s, 15 * launcher.timeout_min),
        # A job asks about itself, and requeues itself, on the cluster where it runs.
        "setup": [*setup, "unset SLURM_CLUSTERS SBATCH_CLUSTERS"],
        "array_parallelism": launcher.parallel or trials,
        "wckey": None,
        "stderr_to_stdout": True,
        # srun does not inherit the job's CPUs per task, but does inherit an --export=NONE, which
        # would undo the set-up lines.
        "srun_args": [f"--cpus-per-task={launcher.cpus}", "--export=ALL", "--kill-on-bad-exit=0"],
        "additional_parameters": options | {"requeue": True},
    }


def script(launcher: Launcher, logs: Path, trials: int) -> str:
    """The sbatch script that `submit` would write, with the names of variables for any secrets."""
    from submitit.slurm.slurm import _make_sbatch_string

    _require_plain_path(logs)
    command = shlex.join([sys.executable, "-u", "-m", "submitit.core._submit", str(logs)])
    array: dict[str, Any] = {"map_count": trials} if trials > 1 else {}
    return _make_sbatch_string(command, logs, **parameters(launcher, trials), **array)


def require_slurm(logs: Path) -> None:
    """Raise UserError if sbatch is missing, or if Slurm cannot log to the path `logs`."""
    if not shutil.which("sbatch"):
        raise UserError(
            "launcher=slurm needs sbatch, which is not on PATH. Submit from a login node."
        )
    _require_plain_path(logs)


def _require_plain_path(logs: Path) -> None:
    """Raise UserError for a path that cannot be written safely in an #SBATCH line."""
    if not str(logs).isprintable() or set(str(logs)) & set("%\\'\""):
        raise UserError(
            f"exp_dir: Slurm cannot log to {str(logs)!r}. Name a folder without %, quotes, "
            "backslashes, line breaks and other control characters."
        )


def preflight(folders: list[RunFolder]) -> None:
    """Trace the runs' terms before submitting, so that an error does not wait in the queue."""
    _revealed(folders[0].launch_config().launcher)  # raises for an unset or invalid variable
    on_cpu = updated(folders[0].launch_config(), {"device": "cpu"})
    command = [sys.executable, "-m", "rlpipe.worker.preflight", *(str(f.path) for f in folders)]
    answer = subprocess.run(
        command, env=os.environ | jax_environment(on_cpu), capture_output=True, text=True
    )
    if answer.returncode:
        raise UserError(f"Nothing was submitted. {answer.stderr.strip()}")


def submit(folders: list[RunFolder], launcher: Launcher, logs: Path) -> None:
    """Submit the runs as one job or one array, and note each run's job in its folder."""
    import submitit

    executor = submitit.SlurmExecutor(logs)
    executor.update_parameters(**parameters(launcher, len(folders)))
    for folder in folders:
        folder.update_status(state="interrupted", fruitless_starts=0, saved_at_start=-1, error=None)
    try:
        with submitting(launcher), _with_secrets(folders, launcher, logs):
            jobs = executor.map_array(node.run_job, [str(folder.path) for folder in folders])
    except submitit.core.utils.FailedJobError as error:
        raise UserError(_refusal(str(error), launcher)) from None
    for folder, submitted in zip(folders, jobs, strict=True):
        folder.update_status(slurm_job=submitted.job_id)
        folder.say(f"Submitted {folder.path.name} as job {submitted.job_id}; it logs to {logs}.")


@contextlib.contextmanager
def _with_secrets(folders: list[RunFolder], launcher: Launcher, logs: Path) -> Iterator[None]:
    """Make submitit submit a temporary script with the secrets, in place of the one in `logs`.

    Slurm keeps its own copy of the script, so a requeued job has the secrets too.
    """
    from unittest import mock

    import submitit

    private = _revealed(launcher)
    if "export" in launcher.sbatch:  # the job does not inherit the variables of its config
        names = {n for run in folders for n in REFERENCE.findall(to_yaml(run.launch_config()))}
        names = {*names, NAMED_URIS} & set(os.environ)
        exports = [f"export {name}={shlex.quote(os.environ[name])}" for name in sorted(names)]
        if exports:  # `set +x` keeps them out of the job's log
            private = private.model_copy(update={"setup": [*private.setup, "set +x", *exports]})
    if private == launcher:
        yield
        return
    with tempfile.NamedTemporaryFile("w", prefix="rlpipe-", suffix=".sh") as file:
        print(script(private, logs, len(folders)), file=file, flush=True)
        # An array is submitted by a new executor of submitit's own class, so no subclass would do.
        with mock.patch.object(submitit.SlurmExecutor, "_make_submission_command") as submission:
            submission.return_value = ["sbatch", file.name]
            yield


def _revealed(launcher: Launcher) -> Launcher:
    """The launcher with its environment variables resolved, and validated again."""
    values = {
        key: reveal(value, f"launcher.{key}", remember=False)
        for key, value in launcher.model_dump().items()
    }
    try:
        return Launcher.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(["launcher", *map(str, fault["loc"][:1])])
        raise UserError(f"{key}, with its variables: {fault['msg']}.") from None


def _refusal(answer: str, launcher: Launcher) -> str:
    defaults = sorted(n for n in site_variables(launcher, os.environ) if n.startswith("SBATCH_"))
    also = f", and the environment's {', '.join(defaults)}" if defaults else ""
    return (
        f"Slurm refused the job: {answer}\n"
        f"Check the launcher.* settings{also}. launcher.dry_run=true shows the script."
    )


def wait(folders: list[RunFolder]) -> None:
    """Show the jobs' progress until all have ended.

    Progress is read from the run folders. Slurm is polled with exponential backoff, which is reset
    when the folders show that every run has stopped.
    """
    log.info("Waiting. Ctrl-C leaves the jobs running; the same command waits again.")
    lengths = {folder: folder.launch_config().steps for folder in folders}
    shown: dict[RunFolder, str] = {}
    states, last_stop = job_states(tries=5), None
    asked, pause = time.monotonic(), FIRST_POLL_S
    while True:
        for folder, steps in lengths.items():
            line = _progress(folder, job_state(folder, states), steps)
            if shown.get(folder) != line:
                shown[folder] = line
                log.info(line)
        queued = [folder for folder in folders if queued_state(folder, states)]
        if not queued:
            return
        time.sleep(max(1, len(folders) / FOLDERS_PER_S))
        if all(map(_has_stopped, queued)):
            stop = [
                (status["state"], status["restarts"]) for status in map(RunFolder.status, queued)
            ]
            if stop != last_stop:
                last_stop, asked, pause = stop, time.monotonic(), 1
        if time.monotonic() - asked >= pause:
            try:
                states = job_states()
            except RunFailed as error:  # controllers restart; the jobs go on
                log.warning(error)
            asked, pause = time.monotonic(), min(2 * pause, POLL_S)


def _has_stopped(folder: RunFolder) -> bool:
    """Whether the job has started, and no process works on the run now."""
    return folder.status().get("saved_at_start", -1) >= 0 and not folder.is_live()


def _progress(folder: RunFolder, state: str | None, steps: int) -> str:
    status = folder.status()
    if state == "PENDING" and folder.is_live():  # it has started since squeue was last called
        state = "RUNNING"
    name, percent = status.get("name") or folder.path.name, 10 * (10 * status["step"] // steps)
    return f"{name}: job {status['slurm_job']} {state or 'gone'}, {min(100, percent)}% done"
