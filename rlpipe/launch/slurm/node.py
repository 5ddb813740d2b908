"""The process of a Slurm job. It replaces submitit's signal handling, which exits at once."""

import os
import signal
import sys

from rlpipe.config.validate import to_yaml, updated
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch.full_disk import failing_on_full_disk
from rlpipe.launch.slurm.queue import ask_slurm, job_states
from rlpipe.launch.slurm.ranks import Rendezvous
from rlpipe.runs import checkpoints
from rlpipe.runs.files import write_text
from rlpipe.runs.folder import RunFolder
from rlpipe.system.console import log_to_console
from rlpipe.system.headless import set_gl_aside

LOCK_WAIT_S = 60  # the job before a requeue may still be ending


def run_job(path: str) -> None:
    """Run this node's part of the job for the run in `path`, and exit with its status."""
    import submitit

    set_gl_aside()  # the job's set-up lines may have set MUJOCO_GL
    log_to_console()
    job, folder = submitit.JobEnvironment(), RunFolder(path)
    start = f"{job.job_id}-{os.environ.get('SLURM_RESTART_COUNT', 0)}"
    ranks = Rendezvous(folder, start) if job.num_nodes > 1 else None
    status = 0
    if ranks and job.global_rank:
        ranks.follow(job.global_rank)
    else:
        status = lead(folder, job.job_id, ranks)
    sys.stdout.flush()
    os._exit(status)  # submitit would end with 0, and Slurm would record a failure as COMPLETED


def lead(folder: RunFolder, job_id: str, ranks: Rendezvous | None) -> int:
    """Supervise the run as rank 0, and always stop the other ranks afterwards."""
    try:
        with failing_on_full_disk(folder):
            return _supervise(folder, job_id, ranks)
    except (UserError, RunFailed) as error:
        folder.say(f"Error: {error}", error=True)
        return 1
    finally:
        if ranks:
            ranks.dismiss()


def _supervise(folder: RunFolder, job_id: str, ranks: Rendezvous | None) -> int:
    from rlpipe.launch.supervisor import Supervisor  # it imports MuJoCo

    with folder.locked(LOCK_WAIT_S) as lock:
        if folder.status()["state"] in ("finished", "pruned"):  # it ended while being preempted
            return 0
        _stop_crash_loop(folder)
        _choose_engine(folder)
        supervisor = Supervisor(folder, lock, ranks)
        status = supervisor.run()
    if status > 128 and _should_requeue(job_id, supervisor.signals):
        folder.say(f"Requeueing job {job_id}.")
        # Not $SLURM_JOB_ID: in an array's last task, that names the whole array.
        ask_slurm(["scontrol", "requeue", job_id], tries=5)
    return status


def _choose_engine(folder: RunFolder) -> None:
    """Choose the engine again on this node, for physics=auto before the first checkpoint."""
    from rlpipe.prepare.engine import with_engine

    config = folder.launch_config()
    if config.physics.provisional and not checkpoints.steps_in(folder.checkpoints):
        asked = updated(config, {"physics.engine": "auto"})
        settled, remarks = with_engine(asked, folder.active_model, on_node=True)
        if settled.physics.engine != config.physics.engine:
            folder.say("\n".join(remarks))
            write_text(folder.launch_file, to_yaml(settled))


def _should_requeue(job_id: str, signals: list[int]) -> bool:
    """Whether the job was stopped by preemption or its time limit, and must requeue itself.

    Only the job's state tells these from other causes of SIGTERM: it is still RUNNING. After
    scancel, or when Slurm requeues the job by itself, it is not.
    """
    return (
        bool({signal.SIGUSR2, signal.SIGTERM} & set(signals))
        and job_states(tries=5).get(job_id) == "RUNNING"
    )


def _stop_crash_loop(folder: RunFolder) -> None:
    """Fail the run if it was started too often in a row without saving a new checkpoint."""
    status, saved = folder.status(), max(checkpoints.steps_in(folder.checkpoints), default=0)
    fruitless = status["fruitless_starts"] + 1 if saved == status["saved_at_start"] else 0
    folder.update_status(fruitless_starts=fruitless, saved_at_start=saved)
    if fruitless > folder.launch_config().watchdog.max_restarts:
        reason = (
            f"The job was started {fruitless} times in a row without saving any progress "
            "(watchdog.max_restarts). Look at its log, or raise launcher.timeout_min."
        )
        folder.update_status(state="failed", error=reason)
        raise RunFailed(reason)
