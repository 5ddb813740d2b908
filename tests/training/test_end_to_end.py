"""One default cartpole run, and all that a user does with it afterwards."""

import json
import re
import shutil
import subprocess
import sys
import urllib.request

import imageio_ffmpeg
import numpy as np
import pytest
from support import (
    arrays_of,
    cli,
    free_port,
    has_gl,
    incidents_of,
    mlflow_at,
    require_gl,
    rows_of,
    start,
    status_of,
    wait_for,
)

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("cartpole")]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    home = tmp_path_factory.mktemp("my runs é")
    output = cli("task=cartpole", "exp_dir=first run é", "render.seconds=2", cwd=home)
    return home, home / "first run é", output


@pytest.fixture
def copied(trained, tmp_path):
    return shutil.copytree(trained[1], tmp_path / "copy")


def test_cartpole_is_learnt(trained):
    _, run, output = trained
    scores = json.loads((run / "eval.json").read_text())
    assert scores["return"] > 7 and scores["balanced"] > 0.65  # of 10 and 1, swing-up included
    assert status_of(run)["state"] == "finished" and not incidents_of(run)
    assert all(
        word in output for word in ("Compiling", "steps/s", "left", "Finished", "rlpipe play")
    )


def test_mlflow_mirrors_the_run(trained):
    home, run, _ = trained
    client, rows = mlflow_at(home / "outputs/mlflow.db"), rows_of(run)
    logged = client.get_run(status_of(run)["mlflow_run_id"])
    assert logged.info.status == "FINISHED" and logged.data.params["ppo.lr"] == "0.001"
    assert {"version.jax", "devices"} <= set(logged.data.tags)
    assert {key for row in rows for key in row} - {"step"} <= set(logged.data.metrics)
    assert {
        "reward/upright",
        "termination/time_out",
        "ppo/explained_variance",
        "eval/return",
    } <= set(logged.data.metrics)
    history = client.get_metric_history(logged.info.run_id, "ppo/kl")
    assert [(m.step, m.value) for m in history] == [(row["step"], row["ppo/kl"]) for row in rows]
    artifacts = {item.path for item in client.list_artifacts(logged.info.run_id)}
    assert {"config.yaml", "export"} <= artifacts and ("videos" in artifacts) == bool(has_gl())


def test_the_video_shows_motion(trained):
    require_gl()
    (video,) = (trained[1] / "videos").glob("*.mp4")
    frames = [
        np.frombuffer(frame, np.uint8) for frame in list(imageio_ffmpeg.read_frames(video))[1:]
    ]
    assert len(frames) == 50 and np.abs(frames[0].astype(int) - frames[25]).max() > 100


def test_the_export_balances_the_pole_without_jax(trained):
    script = """
import sys; sys.modules["jax"] = sys.modules["rlpipe"] = None
import mujoco, numpy as np, onnxruntime
model = mujoco.MjModel.from_xml_path("scene.xml"); data = mujoco.MjData(model)
mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
policy = onnxruntime.InferenceSession("policy.onnx")
for _ in range(250):
    position = [data.qpos[0], np.sin(data.qpos[1]), np.cos(data.qpos[1])]
    feed = {"position": np.float32([position]), "velocity": np.float32([data.qvel])}
    data.ctrl[:] = policy.run(["ctrl"], feed)[0][0]
    mujoco.mj_step(model, data, 2)
print(np.cos(data.qpos[1]))
"""
    assert (
        float(subprocess.check_output([sys.executable, "-c", script], cwd=trained[1] / "export"))
        > 0.98
    )


def test_a_finished_run_is_left_alone_and_a_changed_one_refused(trained):
    home, run, _ = trained
    before = (run / "metrics.jsonl").read_bytes(), (run / "config.yaml").read_bytes()
    assert "nothing to do" in cli("task=cartpole", f"exp_dir={run}", "debug=nan", cwd=home)
    output = cli("task=cartpole", f"exp_dir={run}", "ppo.gamma=0.5", cwd=home, status=2)
    assert "ppo.gamma: 0.98 -> 0.5" in output and "accept_changes=true" in output
    assert before == ((run / "metrics.jsonl").read_bytes(), (run / "config.yaml").read_bytes())


def test_an_accepted_change_that_cannot_work_loses_nothing(copied):
    before = (copied / "config.yaml").read_bytes(), rows_of(copied)
    change = ["network.actor_layers=[8]", "total_steps=1e6", "accept_changes=true", "tracking=none"]
    assert "init_from" in cli("exp_dir=copy", *change, cwd=copied.parent, status=2)
    assert before == ((copied / "config.yaml").read_bytes(), rows_of(copied))


def test_eval_on_another_engine_and_with_latency(copied):
    native = json.loads((copied / "eval.json").read_text())["return"]
    cli(
        "eval",
        "exp_dir=copy",
        "physics=mjx",
        "eval.sweep=latency",
        "eval.latency=[0,0.3]",
        cwd=copied.parent,
    )
    record = json.loads((copied / "eval.json").read_text())
    assert record["physics"] == "mjx" and record["return"] == pytest.approx(native, rel=0.1)
    prompt, late = (row["return"] for row in record["sweep"]["latency"])
    assert late < 0.7 * prompt and (copied / "eval_sweep.png").exists()


def test_export_of_a_moved_run(copied):
    before = (copied / "export/policy.onnx").read_bytes()
    shutil.rmtree(copied / "export")
    cli("export", "exp_dir=moved", cwd=copied.rename(copied.with_name("moved")).parent)
    assert (copied.with_name("moved") / "export/policy.onnx").read_bytes() == before


def test_a_learning_rate_that_destroys_the_policy_is_caught_and_rolled_back(copied):
    good = status_of(copied)["step"]
    change = [
        "ppo.lr=0.3",
        "ppo.schedule=constant",
        f"total_steps={good + 150_000}",
        "accept_changes=true",
    ]
    guard = ["guards.rollbacks=1", "guards.rollback_lr=1e-4", "debug=collapse"]
    cli("exp_dir=copy", *change, *guard, "render=none", "tracking=none", cwd=copied.parent)
    (incident,) = [found for found in incidents_of(copied) if found["kind"] == "collapse"]
    assert incident["rolled_back"]
    assert incident["source"] in ("ppo/kl", "ppo/lr", "ppo/grad_norm", "loss/value")
    assert all(
        (incident["folder"] / name).exists() for name in ("before/manifest.json", "metrics.png")
    )
    assert json.loads((copied / "eval.json").read_text())["return"] > 7
    last = json.loads((copied / "metrics.jsonl").read_text().splitlines()[-1])
    assert {"debug/obs/velocity/std", "debug/layer/actor.trunk.Dense_0.kernel/change"} <= set(last)


def test_smoke_on_a_real_run_works_beside_it(copied):
    before, rows = arrays_of(copied), rows_of(copied)
    cli("exp_dir=copy", "debug=smoke", "render=none", cwd=copied.parent)
    (aside,) = (copied / "debug").iterdir()
    assert json.loads((aside / "eval.json").read_text())["return"] > 6  # it began from the policy
    assert status_of(aside)["lineage"]["uid"] == status_of(copied)["uid"]
    assert rows == rows_of(copied)
    assert all(
        np.array_equal(array, arrays_of(copied)[name]) for name, array in list(before.items())[-2:]
    )


@pytest.mark.parametrize(
    "command", [["ui", "ui.port={}"], ["play", "play.viewer=browser", "play.port={}"]]
)
def test_servers_answer_on_loopback_only(trained, command):
    import psutil

    port = free_port()
    server = start(
        *(part.format(port) for part in command), f"exp_dir={trained[1]}", cwd=trained[0]
    )
    family = lambda: [psutil.Process(server.pid), *psutil.Process(server.pid).children(True)]  # noqa: E731

    def listening():
        assert server.poll() is None, server.stdout.read()
        return [c.laddr for p in family() for c in p.net_connections() if c.status == "LISTEN"]

    try:
        assert set(wait_for(listening, "the server")) == {("127.0.0.1", port)}
        page = urllib.request.urlopen(f"http://127.0.0.1:{port}", timeout=60).read().decode()
        assert re.search("mlflow|viser", page, re.IGNORECASE)
    finally:
        for process in family():
            process.kill()
