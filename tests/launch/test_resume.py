import json
import os
import signal
import subprocess

import psutil
import pytest
from support import (
    BATCH,
    SMALL,
    TINY,
    arrays_of,
    assert_same_run,
    cli,
    finish,
    incidents_of,
    mlflow_at,
    require,
    rows_of,
    start,
    status_of,
    steps,
    wait_for,
    wait_for_rows,
)

from rlpipe.runs import checkpoints
from rlpipe.system.resources import usable_cores

EXTRAS = [
    "network=gru",
    "network.actor.carry_size=8",
    "task.actuation.latency=[0,0.05]",
    "task.observations.actor.velocity.history=2",
    "+task.events.mass={_target_:rlpipe.env.events.randomize,mode:reset,field:body_mass,range:[0.8,1.2]}",
    "+task.curriculum.noise={_target_:rlpipe.env.curricula.by_steps,key:task.observations.actor.velocity.noise,start:0,end:1,until:1e5}",
]


def gone(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == "zombie"


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["native", "mjx"])
def test_a_run_that_suffers_everything_is_the_run_that_did_not(tmp_path, engine):
    command = [*SMALL, *EXTRAS, f"physics={engine}", steps(600), "checkpoint.every_s=0.5"]
    cli(*command, "exp_dir=calm", "tracking=none", cwd=tmp_path)
    command, run = [*command, "exp_dir=rough"], tmp_path / "rough"

    def go_on(iterations):
        process = start(*command, cwd=tmp_path, start_new_session=True)
        wait_for_rows(run, len(rows_of(run)) + iterations)
        return process

    process = go_on(50)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    assert "Resume with" in finish(process, 130)
    assert status_of(run)["state"] == "interrupted"
    assert (
        checkpoints.steps_in(run / "checkpoints")[-1]
        == rows_of(run)[-1]["step"]
        == status_of(run)["step"]
    )

    process = go_on(150)
    worker = status_of(run)["worker_pid"]
    process.kill()
    wait_for(lambda: gone(worker), "the worker to die with its supervisor", seconds=10)
    finish(process, -9)
    assert "interrupted (killed)" in cli("status", "exp_dir=rough", cwd=tmp_path)

    newest = run / "checkpoints" / str(checkpoints.steps_in(run / "checkpoints")[-1])
    largest = max(
        (file for file in newest.rglob("*") if file.is_file()), key=lambda f: f.stat().st_size
    )
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content)
    about = json.loads((run / "about.json").read_text())
    (run / "about.json").write_text(json.dumps(about | {"versions": {"jax": "0.1"}}))
    process = go_on(50)
    os.kill(status_of(run)["worker_pid"], signal.SIGKILL)
    output = finish(process)
    assert (
        "is damaged" in output
        and list(run.glob("checkpoints/damaged-*"))
        and "jax was 0.1" in output
    )

    assert_same_run(tmp_path / "calm", run)
    calm, rough = ([i["kind"] for i in incidents_of(folder)] for folder in (tmp_path / "calm", run))
    assert status_of(run)["restarts"] == 3 and sorted(rough) == sorted([*calm, "crash"])
    assert len(checkpoints.steps_in(run / "checkpoints")) <= 4
    client = mlflow_at(tmp_path / "outputs/mlflow.db")
    (logged,) = client.search_runs([client.get_experiment_by_name("rlpipe").experiment_id])
    history = client.get_metric_history(logged.info.run_id, "loss/total")
    assert [(m.step, m.value) for m in history] == [
        (r["step"], r["loss/total"]) for r in rows_of(run)
    ]


@pytest.mark.slow
def test_an_extended_run_with_a_league_is_the_longer_run(tmp_path):
    command = [
        "task=sumo",
        *TINY[1:],
        "task.opponent.promote_every=5",
        "task.opponent.promote_at=0",
        "task.episode_s=11",
        "eval.every=20",
    ]
    cli(*command, steps(120), "exp_dir=whole", cwd=tmp_path)
    cli(*command, steps(55), "exp_dir=parts", cwd=tmp_path)
    cli(
        steps(120),
        "exp_dir=parts",
        "debug=[nan,hang,collapse,memory]",
        "watchdog.stall_s=60",
        cwd=tmp_path,
    )
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert rows_of(tmp_path / "whole")[-1]["league/snapshots"] > 2
    against = ["task.opponent.kind=run", "task.opponent.run=whole", "network=gru"]
    cli(*command, *against, steps(40), "exp_dir=challenger", cwd=tmp_path)
    assert any("win_rate/run" in row for row in rows_of(tmp_path / "challenger"))
    theirs, frozen = arrays_of(tmp_path / "whole"), arrays_of(tmp_path / "challenger")
    for ours, name in (("log_std", "params.log_std"), ("normalizer.var", "normalizers.actor.var")):
        assert (
            frozen[f"experience.env.shared.extra.members.{ours}"] == theirs[f"learner.{name}"]
        ).all()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_live_run_is_refused_and_a_signal_saves(tmp_path, number):
    memory = "+task.events.x={_target_:user_terms.remembers_infinity,mode:reset}"
    command, run = [*TINY, memory, steps(10**6), "exp_dir=run"], tmp_path / "run"
    before = signal.signal(number, signal.SIG_DFL)  # under nohup, it would inherit SIG_IGN
    process = start(*command, cwd=tmp_path, start_new_session=True)
    signal.signal(number, before)
    wait_for_rows(run, 3)
    assert "already running" in cli(*command, cwd=tmp_path, status=2)
    assert not any("jaxlib" in region.path for region in psutil.Process(process.pid).memory_maps())
    (os.killpg if number == signal.SIGHUP else os.kill)(process.pid, number)  # as a terminal does
    finish(process, 128 + number)
    assert checkpoints.steps_in(run / "checkpoints")[-1] == rows_of(run)[-1]["step"] > BATCH


@pytest.mark.slow
@pytest.mark.parametrize("name", ["thesis.tex", "status.json", "config.yaml"])
def test_a_folder_that_holds_something_else_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for flags in ([], ["-m"]):
        assert "left alone" in cli(*flags, *TINY, "exp_dir=.", cwd=tmp_path, status=2)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "{}")]


@pytest.mark.slow
def test_a_full_disk_spares_what_was_saved(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=1500k", "tmpfs", str(disk)]
    require(subprocess.run(mount, capture_output=True).returncode == 0, "needs to mount a tmpfs")
    try:
        command, run = [*TINY, "exp_dir=disk/run", "checkpoint.every_s=0.5"], disk / "run"
        output = cli(*command, steps(10**5), cwd=tmp_path, status=1)
        assert "is full" in output and status_of(run)["state"] == "failed"
        saved = checkpoints.find(run, "latest").step
        subprocess.run(["mount", "-o", "remount,size=100m", str(disk)], check=True)
        output = cli(*command, f"total_steps={saved + BATCH}", "accept_changes=true", cwd=tmp_path)
        assert f"step {saved:,}" in output and rows_of(run)[-1]["step"] == saved + BATCH
    finally:
        subprocess.run(["umount", "-l", str(disk)], check=True)


@pytest.mark.slow
def test_mjx_resumes_exactly_with_its_worlds_split_among_the_cores(tmp_path):
    require(len(usable_cores()) > 1, "needs two cores")
    command = [*TINY, "physics=mjx", "num_envs=64"]
    for name, iterations in (("whole", 24), ("parts", 12), ("parts", 24)):
        cli(*command, steps(iterations), f"exp_dir={name}", cwd=tmp_path)
    assert len(json.loads((tmp_path / "whole/about.json").read_text())["devices"]) == 2
    assert_same_run(tmp_path / "whole", tmp_path / "parts")


@pytest.mark.slow
def test_an_extended_run_of_a_biped_on_rough_ground_is_the_longer_run(tmp_path):
    command = ["task=walking", "robot=humanoid", "terrain=rough", *TINY[1:]]
    command.append("task.events.terrain.promote_m=0")
    cli(*command, steps(30), "exp_dir=whole", cwd=tmp_path)
    assert "symmetry: true" in (tmp_path / "whole/config.yaml").read_text()
    cli(*command, steps(13), "exp_dir=parts", cwd=tmp_path)
    cli(steps(30), "exp_dir=parts", cwd=tmp_path)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert len({row["task/terrain_level"] for row in rows_of(tmp_path / "whole")}) > 1
