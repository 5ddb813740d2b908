"""Real training on a real Slurm. slurm/local-cluster.sh starts one and prints SLURM_CONF."""

import math
import os
import shutil
import signal
import subprocess
import sys
from importlib.util import find_spec

import psutil
import pytest
from support import (
    TINY,
    assert_same_run,
    cli,
    finish,
    incidents_of,
    require,
    rows_of,
    start,
    status_of,
    steps,
    wait_for,
    wait_for_rows,
)

from rlpipe.config.overrides import quote
from rlpipe.errors import RunFailed
from rlpipe.launch.slurm import node as slurm_job
from rlpipe.launch.slurm.queue import job_states
from rlpipe.launch.slurm.ranks import Rendezvous
from rlpipe.runs.files import read_json
from rlpipe.runs.folder import RunFolder
from rlpipe.worker.main import is_from_xla

pytestmark = pytest.mark.xdist_group("slurm")
SLURM = ["launcher=slurm", "launcher.cpus=2", "launcher.mem_gb=4"]


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def field_of(job, field):
    return slurm("squeue", "-h", "--states=all", "-j", job, "-O", f"{field}:100")


@pytest.fixture
def cluster():
    require(
        os.environ.get("RLPIPE_TEST_SLURM"), "needs the throw-away cluster: slurm/local-cluster.sh"
    )
    yield
    subprocess.run(["scancel", "--me"], check=True)  # the cluster is the tests' own
    wait_for(lambda: not slurm("squeue", "-h"), "the queue to empty")


@pytest.mark.slow
def test_the_script_can_be_seen_without_submitting(tmp_path):
    options = [
        "launcher.partition=gpu",
        "launcher.account=lab",
        "launcher.gpus=2",
        "launcher.parallel=2",
    ]
    setup = "launcher.setup=['module load cuda']"
    script = cli(
        "-m",
        *TINY,
        *SLURM,
        *options,
        setup,
        "seed=0,1,2",
        "launcher.dry_run=true",
        "exp_dir=a b;c",
        cwd=tmp_path,
    )
    wanted = [
        "--partition=gpu",
        "--account=lab",
        "--gpus-per-node=2",
        "--array=0-2%2",
        "\nmodule load cuda\n",
    ]
    assert all(part in script for part in wanted) and f"'{tmp_path}/a b;c/slurm'" in script
    assert not list(tmp_path.iterdir())


def test_a_busy_controller_is_asked_again(tmp_path, monkeypatch):
    squeue = tmp_path / "squeue"
    squeue.write_text(
        '#!/bin/sh\necho >> "$0.calls"\n'
        '[ $(wc -l < "$0.calls") -gt 3 ] || { echo "Socket timed out" >&2; exit 1; }\n'
        "echo 7_1 RUNNING\n"
    )
    squeue.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(RunFailed, match="does not answer squeue: Socket timed out"):
        job_states(tries=2)
    assert job_states(tries=2) == {"7_1": "RUNNING"}


def test_a_job_that_cannot_get_the_lock_fails_and_dismisses_its_other_ranks(tmp_path, monkeypatch):
    folder = RunFolder(tmp_path)
    ranks = Rendezvous(folder, "7-0")
    monkeypatch.setattr(slurm_job, "LOCK_WAIT_S", 0.1)
    with folder.locked():
        assert slurm_job.lead(folder, "7", ranks) == 1
    assert read_json(ranks.orders) == {"attempt": None}
    assert "already running" in (tmp_path / "train.log").read_text()


@pytest.mark.slow
def test_a_crash_loop_stops(cluster, tmp_path):
    run = tmp_path / "run"
    launcher = start(*TINY, *SLURM, "watchdog.max_restarts=0", "exp_dir=run", cwd=tmp_path)
    wait_for(lambda: status_of(run).get("worker_pid"), "the job to start")
    slurm("scontrol", "requeue", status_of(run)["slurm_job"])
    assert "without saving any progress" in finish(launcher, 1)
    assert field_of(status_of(run)["slurm_job"], "State") == "FAILED"


@pytest.mark.slow
def test_time_limit_preemptions_and_cancellation_lose_nothing(cluster, tmp_path):
    """The job's run is far longer than the test, so every event meets it in mid-training."""
    command, run = (
        [*TINY, *SLURM, steps(10**6), "exp_dir=on slurm", "launcher.signal_s=60"],
        tmp_path / "on slurm",
    )
    cli(*command, "launcher.wait=false", "launcher.partition=grace", cwd=tmp_path)
    job = status_of(run)["slurm_job"]
    launcher = start(*command, cwd=tmp_path)  # it must find the job, and wait for it

    def survives(event):
        restarts = status_of(run)["restarts"]
        event()
        wait_for(lambda: status_of(run)["restarts"] > restarts, "the job to start again")
        wait_for_rows(run, len(rows_of(run)) + 5)

    def preempt():
        slurm("sbatch", "-p", "high", "-N", "2", "--exclusive", "-o", "/dev/null", "--wrap", "true")

    def move_and_preempt():
        slurm("scontrol", "requeuehold", job)
        wait_for(lambda: field_of(job, "State") == "PENDING", "the job to leave its node")
        slurm("scontrol", "update", f"JobId={job}", "Partition=low")
        slurm("scontrol", "release", job)

    wait_for_rows(run, 5)
    survives(preempt)  # with grace time
    survives(move_and_preempt)  # scontrol requeue
    survives(preempt)  # without
    survives(lambda: slurm("scontrol", "update", f"JobId={job}", "TimeLimit=1"))
    slurm("scancel", job)
    output = finish(launcher, 1)
    assert "already" in output and "CANCELLED" in output and not slurm("squeue", "-h")
    log = (run / "train.log").read_text()
    assert log.count("Resuming") == 4 and log.count("Stopped; saved") == 5 and not incidents_of(run)
    cli(*TINY, f"total_steps={status_of(run)['step']}", "exp_dir=calm", cwd=tmp_path)
    assert_same_run(run, tmp_path / "calm")


@pytest.mark.slow
def test_a_requeued_job_has_the_secrets_that_its_folder_lacks(cluster, tmp_path):
    mark, run = "made-up-7f3a9c", tmp_path / "run"
    setup = f"launcher.setup=['export FIRST=${{oc.env:ANY}}','export LAB_TOKEN={mark}-b']"
    command = [*TINY, *SLURM, setup, steps(10**6), "launcher.wait=false", "exp_dir=run"]
    output = cli(*command, cwd=tmp_path, env={"ANY": f"{mark}-a"})
    job = status_of(run)["slurm_job"]
    wait_for_rows(run, 2)
    slurm("scontrol", "requeue", job)
    wait_for(lambda: status_of(run)["restarts"], "the job to start again")
    seen = psutil.Process(status_of(run)["worker_pid"]).environ()
    assert (seen["FIRST"], seen["LAB_TOKEN"]) == (f"{mark}-a", f"{mark}-b")
    wait_for_rows(run, len(rows_of(run)) + 2)
    slurm("scancel", job)
    wait_for(lambda: not slurm("squeue", "-h", "-j", job), "the job to end")
    files = [file for file in run.rglob("*") if file.is_file()]
    assert mark not in output and not [f for f in files if mark.encode() in f.read_bytes()]


@pytest.mark.slow
def test_an_array_with_a_failing_trial(cluster, tmp_path):
    term = "+task.rewards.x={_target_:user_terms.constant,weight:1,value:0}"
    grid = [term, "task.rewards.x.value=0,1e30", "tracking=mlflow"]
    output = cli(
        "-m", *TINY[:-1], *SLURM, steps(10), *grid, "exp_dir=sweep", cwd=tmp_path, status=1
    )
    statuses = [status_of(file.parent) for file in tmp_path.glob("sweep/*/status.json")]
    states = {status["state"]: field_of(status["slurm_job"], "State") for status in statuses}
    assert states == {"finished": "COMPLETED", "failed": "FAILED"}, output
    assert all("_" in status["slurm_job"] and status["mlflow_run_id"] for status in statuses)


@pytest.mark.slow
def test_a_study_survives_preemption_and_the_death_of_its_launcher(cluster, tmp_path):
    command = ["-m", *TINY, *SLURM, "search=optuna", "ppo.lr=interval(1e-4,1e-3)", steps(20)]
    command += ["search.trials=3", "search.checks=2", "launcher.parallel=2", "exp_dir=study"]
    launcher, first = (
        start(*command, "launcher.partition=low", cwd=tmp_path),
        tmp_path / "study/trial-000",
    )
    wait_for(lambda: status_of(first).get("worker_pid"), "the first job to start")
    wait_for(lambda: status_of(first.with_name("trial-001")).get("slurm_job"), "the second job")
    job = status_of(first)["slurm_job"]
    slurm("sbatch", "-p", "high", "-N", "2", "--exclusive", "-o", "/dev/null", "--wrap", "true")
    launcher.kill()
    finish(launcher, -9)
    output = cli(*command, cwd=tmp_path)
    statuses = [status_of(run) for run in sorted(tmp_path.glob("study/trial-*"))]
    assert [status["outcome"]["step"] for status in statuses] == [20 * 128] * 3, output
    assert statuses[0]["slurm_job"] == job and statuses[0]["restarts"] and "Best: " in output
    assert not slurm("squeue", "-h") and not list(tmp_path.rglob("*.db"))


@pytest.mark.slow
def test_a_missing_gpu_fails_at_once_and_a_bad_term_is_never_submitted(cluster, tmp_path):
    output = cli(
        *TINY, *SLURM, "device=gpu", "physics=native", "exp_dir=run", cwd=tmp_path, status=2
    )
    assert "asked for a GPU" in output
    assert field_of(status_of(tmp_path / "run")["slurm_job"], "State") == "FAILED"
    term = "+task.rewards.x={_target_:user_terms.raises,weight:1}"
    assert "Nothing was submitted" in cli(*TINY, *SLURM, term, cwd=tmp_path, status=2)


@pytest.mark.slow
def test_a_job_submitted_from_a_job_under_a_sites_variables(cluster, tmp_path):
    site = {
        **{"SBATCH_ACCOUNT": "lab", "SBATCH_PARTITION": "high", "SBATCH_MEM_PER_NODE": "5G"},
        **{"SBATCH_JOB_NAME": "x", "SBATCH_EXPORT": "NONE", "SBATCH_SIGNAL": "KILL@60"},
        **{"SBATCH_NO_REQUEUE": "", "SBATCH_OUTPUT": "x.out", "SBATCH_ERROR": "x.err"},
        **{"SBATCH_WAIT": "", "SBATCH_ARRAY_INX": "0-3", "SBATCH_TIMELIMIT": "1"},
        **{"SBATCH_GRES": "gpu:1", "SQUEUE_PARTITION": "low", "SQUEUE_ACCOUNT": "other"},
    }
    comment = r"""it's $(a) "b" #c \d"""
    options = ["launcher.partition=hidden", "launcher.gres=gpu:fake:2", "launcher.mem_gb=null"]
    options += [f"+launcher.sbatch.comment={quote(comment)}", "+launcher.sbatch.no-kill=true"]
    command = [*TINY, *SLURM, *options, steps(10**6), "device=cpu", "exp_dir=run"]
    outer = ["srun", "-p", "low", "--mem-per-cpu=9", "--export=ALL", sys.executable, "-m", "rlpipe"]
    submit = [*outer, *command, "launcher.wait=false"]
    subprocess.run(submit, cwd=tmp_path, env=os.environ | site, check=True, timeout=300)
    run = tmp_path / "run"
    job = status_of(run)["slurm_job"]
    wanted = {"Account": "lab", "MinMemory": "5G", "Partition": "hidden", "TimeLimit": "4:00:00"}
    wanted |= {"Name": "rlpipe", "Comment": comment, "tres-per-node": "gres:gpu:fake:2"}
    assert {field: field_of(job, field).replace("/", ":") for field in wanted} == wanted
    wait_for_rows(run, 5)
    seen = psutil.Process(status_of(run)["worker_pid"]).environ()
    assert (seen["CUDA_VISIBLE_DEVICES"], seen["SQUEUE_PARTITION"]) == ("0,1", "low")
    assert "SLURM_MEM_PER_CPU" not in seen
    assert f"job {job} RUNNING" in cli("status", "exp_dir=run", cwd=tmp_path, env=site)
    slurm("scancel", "--signal=USR2", job)  # the warning of the time limit
    wait_for(lambda: field_of(job, "RestartCnt") == "1", "the job to requeue itself")
    assert "Stopped; saved" in (run / f"slurm/{job}_0_log.out").read_text()
    assert [item.name for item in tmp_path.iterdir()] == ["run"]


@pytest.mark.slow
def test_a_user_finds_a_job_in_a_hidden_partition(cluster, tmp_path, monkeypatch):
    """Root sees every partition, so the Slurm commands run as nobody."""
    nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    held = ["--parsable", "--hold", "-p", "hidden", "-J", "rlpipe", "-D", "/", "--wrap", "true"]
    job = slurm(*nobody, "sbatch", *held)
    try:
        assert not slurm(*nobody, "squeue", "--noheader", "--me")
        squeue = tmp_path / "squeue"
        squeue.write_text(f'#!/bin/sh\nexec {" ".join(nobody)} {shutil.which("squeue")} "$@"\n')
        squeue.chmod(0o755)
        with monkeypatch.context() as patch:
            patch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
            assert job_states()[job] == "PENDING"
    finally:
        slurm("scancel", job)


def test_a_lost_rank_is_told_from_a_bug():
    assert is_from_xla(ValueError("UNKNOWN: Gloo AllGather failed: Connection reset by peer"))
    assert not is_from_xla(ValueError("operands could not be broadcast together"))


@pytest.mark.slow
def test_two_nodes_survive_a_dead_rank_and_a_requeue(cluster, tmp_path):
    command = [*TINY, *SLURM, "launcher.nodes=2", "checkpoint.every_s=1", "exp_dir=run"]
    run = tmp_path / "run"
    launcher = start(*command, steps(10**6), cwd=tmp_path, env={"SINFO_PARTITION": "none"})
    wait_for_rows(run, 20)
    workers = [
        p
        for p in psutil.process_iter(["cmdline"])
        if {"rlpipe.worker.main", str(run)} <= set(p.info["cmdline"] or [])
    ]
    sockets = [c.laddr.ip for worker in workers for c in worker.net_connections()]
    assert all(ip.endswith("127.0.0.1") for ip in sockets)
    (other,) = [worker for worker in workers if worker.pid != status_of(run)["worker_pid"]]
    other.send_signal(signal.SIGKILL)
    wait_for(lambda: status_of(run)["restarts"] == 1, "a restart")
    wait_for_rows(run, len(rows_of(run)) + 20)
    slurm("scontrol", "requeue", status_of(run)["slurm_job"])
    wait_for(lambda: status_of(run)["restarts"] == 2, "the requeue")
    wait_for_rows(run, len(rows_of(run)) + 20)
    slurm("scancel", status_of(run)["slurm_job"])
    finish(launcher, 1)
    rows = rows_of(run)
    assert [i["kind"] for i in incidents_of(run)] == ["crash"] and status_of(run)["step"] == rows[
        -1
    ]["step"]
    length = f"total_steps={rows[-1]['step']}"
    cli(*TINY, length, "xla.cpu_devices=2", "exp_dir=calm", cwd=tmp_path)
    assert_same_run(run, tmp_path / "calm")
    cli("exp_dir=run", steps(len(rows) + 2), "accept_changes=true", cwd=tmp_path)  # on one device
    assert rows_of(run)[:-2] == rows


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["mjx", "warp"])
def test_two_nodes_train_on_the_engines_for_gpus(cluster, tmp_path, engine):
    require(engine != "warp" or find_spec("warp"), "needs the extra `warp`")
    command = [*TINY, *SLURM, f"physics={engine}", "launcher.nodes=2", steps(3), "exp_dir=run"]
    cli(*command, cwd=tmp_path)
    run = tmp_path / "run"
    assert status_of(run)["state"] == "finished" and not incidents_of(run)
    assert len(read_json(run / "about.json")["devices"]) == 2
    assert RunFolder(run).config().physics.engine == engine
    assert [math.isfinite(row["loss/total"]) for row in rows_of(run)] == [True] * 3
