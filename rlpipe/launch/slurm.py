"""Submitting prepared run folders to Slurm, through submitit, and waiting for them."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from rlpipe.config.launcher import Launcher
from rlpipe.config.validate import updated
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch import job
from rlpipe.launch.environment import jax_environment
from rlpipe.launch.queue import JOB_NAME, job_state, job_states, queued_state
from rlpipe.runs.folder import RunFolder

POLL_S = 3


def parameters(launcher: Launcher, trials: int) -> dict[str, Any]:
    return {
        "job_name": JOB_NAME,
        "partition": launcher.partition,
        "account": launcher.account,
        "qos": launcher.qos,
        "constraint": launcher.constraint,
        "nodes": launcher.nodes,
        "ntasks_per_node": 1,
        "cpus_per_task": launcher.cpus,
        "gpus_per_node": launcher.gpus or None,
        "mem": f"{round(launcher.mem_gb * 1024)}M",
        "time": launcher.timeout_min,
        # Slurm may send it a minute early, so a short job is warned late.
        "signal_delay_s": min(launcher.signal_s, 15 * launcher.timeout_min),
        "setup": launcher.setup,
        "array_parallelism": launcher.parallel or trials,
        "wckey": None,
        "stderr_to_stdout": True,
        # Since 22.05, srun does not inherit the job's CPUs per task.
        "srun_args": [f"--cpus-per-task={launcher.cpus}", "--kill-on-bad-exit=0"],
        "additional_parameters": {"requeue": True},
    }


def script(launcher: Launcher, logs: Path, trials: int) -> str:
    from submitit.slurm.slurm import _make_sbatch_string

    command = shlex.join([sys.executable, "-u", "-m", "submitit.core._submit", str(logs)])
    array: dict[str, Any] = {"map_count": trials} if trials > 1 else {}
    return _make_sbatch_string(command, logs, **parameters(launcher, trials), **array)


def require_slurm(logs: Path) -> None:
    if not shutil.which("sbatch"):
        raise UserError(
            "launcher=slurm needs sbatch, which is not on PATH. Submit from a login node."
        )
    if set(str(logs)) & set("%\n\\'\""):
        raise UserError(f"exp_dir: Slurm cannot log to {logs}. Avoid %, quotes and backslashes.")


def preflight(folders: list[RunFolder]) -> None:
    """Trace the terms here and now, rather than find a typo after hours in the queue."""
    on_cpu = updated(folders[0].launch_config(), {"device": "cpu"})
    command = [sys.executable, "-m", "rlpipe.training.preflight", *(str(f.path) for f in folders)]
    answer = subprocess.run(
        command, env=os.environ | jax_environment(on_cpu), capture_output=True, text=True
    )
    if answer.returncode:
        raise UserError(f"Nothing was submitted. {answer.stderr.strip()}")


def submit(folders: list[RunFolder], launcher: Launcher, logs: Path) -> None:
    import submitit

    executor = submitit.SlurmExecutor(logs)
    executor.update_parameters(**parameters(launcher, len(folders)))
    for folder in folders:
        folder.update_status(state="interrupted", fruitless_starts=0, saved_at_start=-1, error=None)
    cluster = {key: os.environ[key] for key in ("SLURM_CONF",) if key in os.environ}
    try:
        with submitit.helpers.clean_env():  # of a job that this command may itself run in
            os.environ.update(cluster)
            jobs = executor.map_array(job.run_job, [str(folder.path) for folder in folders])
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the job: {error}\nCheck the launcher.* settings.") from None
    for folder, submitted in zip(folders, jobs, strict=True):
        folder.update_status(slurm_job=submitted.job_id)
        folder.say(f"Submitted {folder.path.name} as job {submitted.job_id}; it logs to {logs}.")


def wait(folders: list[RunFolder]) -> None:
    print("Waiting. Ctrl-C leaves the jobs running; the same command waits again.", flush=True)
    shown: dict[Path, str] = {}
    while True:
        try:
            states = job_states()
        except RunFailed as error:  # controllers restart; the jobs go on
            print(error, file=sys.stderr)
            time.sleep(10 * POLL_S)
            continue
        for folder in folders:
            status, state = folder.status(), job_state(folder, states) or "gone"
            tenths = 10 * status["step"] // folder.launch_config().steps
            line = f"job {status['slurm_job']} {state}, {min(100, 10 * tenths)}% done"
            if shown.get(folder.path) != line:
                shown[folder.path] = line
                print(f"{status.get('name') or folder.path.name}: {line}", flush=True)
        if not any(queued_state(folder, states) for folder in folders):
            return
        time.sleep(POLL_S)
