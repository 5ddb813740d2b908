"""Each fault is caused for real, and must be given its kind and source."""

import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support import (
    TINY,
    arrays_of,
    cli,
    finish,
    incidents_of,
    real_robot,
    require,
    require_gl,
    reward,
    rows_of,
    start,
    status_of,
    steps,
    wait_for,
    wait_for_rows,
)

from rlpipe.system.cgroups import cgroup_files

MARK = "+task.events.mark={_target_:user_terms.mark,mode:startup,share:0.1}"


def train(tmp_path, *overrides, status=0, iterations=6):
    output = cli(*TINY, steps(iterations), *overrides, "exp_dir=run", cwd=tmp_path, status=status)
    (incident,) = incidents_of(tmp_path / "run")
    assert (
        incident["next"] in output
        and incident["source"] in (incident["folder"] / "report.md").read_text()
    )
    return incident, output


def replay(tmp_path):
    return cli("replay", "exp_dir=run", cwd=tmp_path)


@pytest.mark.slow
def test_a_nan_in_some_worlds_reward_is_survived_and_traced_to_its_line(tmp_path):
    require_gl()
    incident, _ = train(
        tmp_path,
        MARK,
        reward("nan_root"),
        "guards.max_bad_share=0.2",
        "render=auto",
        "render.seconds=0.1",
    )
    assert (incident["kind"], incident["source"]) == ("nan", "task.rewards.mine")
    arrays = arrays_of(tmp_path / "run")
    marked = arrays["experience.env.worlds.state.fields.geom_friction"][:, 0, 0] == 7
    assert marked[incident["world"]] and incident["at_step"] == 5 * 16
    assert all(np.isfinite(array).all() for array in arrays.values())
    bad = sum(row["guard/bad_steps"] for row in rows_of(tmp_path / "run"))
    assert arrays["learner.normalizers.actor.count"][1, 0] == 6 * 128 - bad < 6 * 128
    assert np.load(incident["folder"] / "history.npz")["qpos"].shape == (5, 2)
    assert all((incident["folder"] / name).exists() for name in ("history.png", "world.mp4"))
    assert "# the culprit" in replay(tmp_path)


@pytest.mark.slow
def test_a_finite_but_absurd_reward_stops_debug_nan(tmp_path):
    incident, _ = train(tmp_path, MARK, reward("huge"), "debug=nan", status=1)
    assert (incident["kind"], incident["source"], incident["value"][:3]) == (
        "nan",
        "task.rewards.mine",
        "1.0",
    )
    assert len(rows_of(tmp_path / "run")) == 1 and status_of(tmp_path / "run")["state"] == "failed"


@pytest.mark.slow
def test_a_lasting_nan_observation_stops_the_run_and_saves_nothing(tmp_path):
    term = "+task.observations.actor.mine={_target_:user_terms.always_nan}"
    incident, output = train(tmp_path, term, status=1)
    assert (incident["kind"], incident["source"]) == ("nan", "task.observations.actor.mine")
    assert "5 iterations in a row" in output and not list(tmp_path.glob("run/checkpoints/*"))
    assert "in always_nan" in replay(tmp_path)


@pytest.mark.slow
def test_diverging_physics(tmp_path):
    robot = [
        "task=reach",
        "robot.kp=1e7",
        "robot.kd=0",
        "robot.integrator=euler",
        "robot.collisions=none",
    ]
    model = (Path(__file__).parents[2] / "tasks/models/arm.xml").read_text()
    (tmp_path / "arm.xml").write_text(
        model.replace("forcerange", "user")
        .replace('user="-120 120"', "")
        .replace('user="-28 28"', "")
    )
    robot += ["robot.path=arm.xml", "debug=nan"]
    refusal = cli(*robot, "exp_dir=refused", cwd=tmp_path, status=2)
    assert "time step of 10 ms" in refusal and "guards.check_robot=false" in refusal
    incident, output = train(tmp_path, *robot, "guards.check_robot=false", status=1)
    assert "try robot.substeps=" in output
    assert (incident["kind"], incident["source"]) == ("nan", "physics.qvel[shoulder]")
    assert "the physics diverged" in replay(tmp_path)


@pytest.mark.slow
def test_a_nan_only_in_the_gradients(tmp_path):
    incident, _ = train(tmp_path, "network.actor._target_=user_terms.SteepRoot", status=1)
    assert (incident["kind"], incident["source"]) == ("nan", "gradient.actor.offset")
    assert all(
        row["guard/rejected_update"] and not row["guard/bad_steps"]
        for row in rows_of(tmp_path / "run")
    )
    assert "# steep" in replay(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["none", "carry"])
def test_a_carry_that_runs_on_across_episodes(tmp_path, profile):
    broken = ["network=gru", "network.actor._target_=user_terms.Forgetful", f"debug={profile}"]
    incident, _ = train(tmp_path, *broken, status=1, iterations=50)
    assert (
        incident["kind"] == "carry"
        and "Forgetful" in incident["source"]
        and incident["after_reset"]
    )


def running(tmp_path, *overrides, **options):
    process = start(*TINY, steps(10**6), "exp_dir=run", *overrides, cwd=tmp_path, **options)
    wait_for_rows(tmp_path / "run", 5)
    return process


@pytest.mark.slow
def test_a_term_that_blocks_for_ever(tmp_path):
    watchdog = ["watchdog.stall_s=4", "watchdog.max_restarts=1"]
    process = running(tmp_path, reward("blocks", marker=tmp_path / "now"), *watchdog)
    (tmp_path / "now").touch()
    assert "Giving up" in finish(process, 1)
    incidents = incidents_of(tmp_path / "run")
    assert [(one["kind"], one["phase"]) for one in incidents] == [("hang", "rollout")] * 2
    for incident in incidents:
        assert "_block (" in incident["source"] and incident["devices"]
        # XLA calls the term on the loop's thread or on one of its own; both frames show either way.
        report = (incident["folder"] / "report.md").read_text()
        stacks = report.partition("## Stacks of all threads")[2]
        assert " in _block\n" in stacks and " in _iterate\n" in stacks


@pytest.mark.slow
def test_a_stopped_worker_and_a_segfault_are_both_resumed(tmp_path):
    run = tmp_path / "run"
    process = running(tmp_path, reward("segfaults", marker=tmp_path / "now"), "watchdog.stall_s=4")
    for restarts, fault in enumerate(
        [(tmp_path / "now").touch, lambda: os.kill(status_of(run)["worker_pid"], signal.SIGSTOP)], 1
    ):
        fault()
        wait_for(lambda restarts=restarts: status_of(run)["restarts"] == restarts, "a restart")
        wait_for_rows(run, len(rows_of(run)) + 5)
    process.terminate()
    finish(process, 143)
    crash, hang = sorted(incidents_of(run), key=lambda incident: incident["time"])
    assert (
        crash["kind"] == "crash"
        and "SIGSEGV" in crash["source"]
        and "_segfault (" in crash["source"]
    )
    assert (hang["kind"], hang["process_state"]) == ("hang", "stopped")


@pytest.mark.slow
def test_resource_exhausted(tmp_path):
    incident, output = train(tmp_path, reward("needs_terabytes"), status=1)
    assert incident["kind"] == "memory" and "RESOURCE_EXHAUSTED" in incident["source"]
    assert "largest num_envs" in output


@pytest.mark.slow
def test_a_kill_by_the_kernel(tmp_path):
    limits = cgroup_files("memory", "memory.limit_in_bytes") or [Path("/sys/fs/cgroup/memory.max")]
    group = limits[0].parent / f"rlpipe-test-{os.getpid()}"
    try:
        group.mkdir()
        (group / limits[0].name).write_text(str(1500 * 2**20))
    except OSError:
        require(False, "needs to make a memory cgroup")
    try:
        join = lambda: (group / "cgroup.procs").write_text(str(os.getpid()))  # noqa: E731
        process = running(tmp_path, reward("hoards", marker=tmp_path / "now"), preexec_fn=join)
        (tmp_path / "now").touch()
        finish(process, 1)
    finally:
        group.rmdir()
    (incident,) = incidents_of(tmp_path / "run")
    assert incident["kind"] == "memory" and "kernel" in incident["source"]


@pytest.mark.slow
def test_meshes_that_mjx_would_never_compile_are_refused_with_advice(tmp_path):
    arm = ["task=reach", *real_robot("ur5e_gripper/ur5e_gripper.xml"), "physics=mjx"]
    output = cli(*arm, "tracking=none", cwd=tmp_path, status=2)
    assert all(
        part in output
        for part in ("per world", " / g_", "largest num_envs", "robot.meshes=primitives")
    )
    assert "Compiling" not in output


@pytest.mark.slow
def test_too_many_worlds_are_refused(tmp_path):
    output = cli(
        "num_envs=1048576", "ppo.rollout_steps=4000", "tracking=none", cwd=tmp_path, status=2
    )
    assert "would not fit" in output and "Overrides that help: num_envs=" in output


@pytest.mark.slow
def test_warp_overflow_is_reported(tmp_path):
    incident, _ = train(
        tmp_path,
        "task=walking",
        "physics=warp",
        "physics.contacts_per_world=1",
        "task.episode_s=0.4",
        iterations=2,
    )
    assert incident["kind"] == "memory" and "overflow" in incident["source"]
    assert "physics.contacts_per_world=2" in (incident["folder"] / "report.md").read_text()


@pytest.mark.slow
def test_a_breakpoint_in_a_term_shows_numbers(tmp_path):
    command = [
        "task=cartpole",
        "debug=eager",
        "ppo.rollout_steps=2",
        "render=none",
        "tracking=none",
        reward("stops_here"),
    ]
    process = start(*command, cwd=tmp_path, stdin=subprocess.PIPE)
    assert "angle is 3" in finish(
        process, 143, typed="print('angle is', round(float(angle) / 3) * 3)\nq\n"
    )


@pytest.mark.slow
def test_profiles_combine_and_report(tmp_path):
    profiles = ["debug=[profile,memory,hang,carry]", "network=gru", "debug.no_jit=[loop]"]
    output = cli(*TINY, steps(4), *profiles, "exp_dir=run", cwd=tmp_path)
    debug = tmp_path / "run/debug"
    assert list(debug.glob("trace/**/*.json.gz")) and (debug / "memory.prof").stat().st_size
    assert "rollout" in (debug / "phases.txt").read_text() and "XLA's analysis" in output
    assert not incidents_of(tmp_path / "run")
