"""The choice of trackers, TensorBoard, and W&B in its offline mode."""

import json
import struct
from importlib.util import find_spec

import pytest
from support import cli, config_of, require
from tracked_runs import (
    BATCH,
    BEGAN,
    add_incident,
    add_rows,
    command,
    finish_run,
    finished_run,
    new_run,
)

from rlpipe.config.compose import compose
from rlpipe.runs.evaluations import save_evaluation
from rlpipe.tracking.destinations import live_tracking
from rlpipe.tracking.report import RunReport

pytestmark = pytest.mark.xdist_group("trackers")
LABELS = {"name": "first try", "notes": "with a new reward", "tags": {"team": "legs"}}


def test_a_choice_of_trackers_replaces_a_runs_own():
    both = config_of("tracking=[mlflow,tensorboard]")
    assert both.tracking.active == ("mlflow", "tensorboard")
    assert compose([], frozen=both).tracking == both.tracking
    assert compose(["tracking=wandb"], frozen=both).tracking.active == ("wandb",)
    assert compose(["tracking=none"], frozen=both).tracking.active == ()


def events_of(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    return EventAccumulator(str(folder.path / "tensorboard"), {"scalars": 0}).Reload()


def test_tensorboard_gets_each_row_once_whatever_cut_a_copy_short(tmp_path):
    require(find_spec("tensorboard"), "needs the extra tensorboard")
    run = new_run(tmp_path / "a", LABELS | {"tracking.sinks": ["tensorboard"]})
    with live_tracking(run, run.config().tracking, on_cluster=True):
        add_rows(run, 1, 2)
    assert len(events_of(run).Scalars("episode/return")) == 2
    (file,) = run.path.glob("tensorboard/events.*")
    add_rows(run, 3, 4)
    finish_run(run, 4, 7.0)
    add_incident(run, "000000000128-nan")
    for damage in (lambda old: old + b"half a record", lambda old: old, lambda old: old[:100]):
        file.write_bytes(damage(file.read_bytes()))
        command("sync", f"exp_dir={run.path}")
        events = events_of(run)
        returns = [tuple(vars(point).values()) for point in events.Scalars("episode/return")]
        assert returns == [(BEGAN + 10 * n, BATCH * n, n / 2) for n in range(1, 5)]
        assert [(p.step, p.value) for p in events.Scalars("eval/return")] == [(4 * BATCH, 7.0)]
    texts = {"name": "first try", "notes": "new reward", "tags": "team=legs", "incidents": "1 inc"}
    for tag, text in texts.items():
        assert text in events.Tensors(tag)[-1].tensor_proto.string_val[0].decode()
    assert b"ppo.lr" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


def test_tensorboard_gets_the_tests_figures_even_if_the_last_row_has_the_final_return(tmp_path):
    require(find_spec("tensorboard"), "needs the extra tensorboard")
    add_rows(run := new_run(tmp_path / "a"), 1, 2, **{"eval/return": 9.0})
    final = {"step": 2 * BATCH, "episodes": 2, "return": 9.0, "tests": {"walk": {"falls": 3}}}
    save_evaluation(run, final)
    command("sync", f"exp_dir={run.path}", "tracking=tensorboard")
    events = events_of(run)
    assert [(p.step, p.value) for p in events.Scalars("eval/tests/walk/falls")] == [(2 * BATCH, 3)]
    assert [point.step for point in events.Scalars("eval/return")] == [BATCH, 2 * BATCH]


def wandb_records(folder):
    """Of every offline session, oldest first. The files are in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    records = []
    for file in sorted(folder.path.glob("wandb/offline-run-*/*.wandb")):
        data, at, pending = file.read_bytes(), 7, b""
        while at + 7 <= len(data):
            if -at % 2**15 in range(1, 7):  # no header fits into the rest of this block
                at += -at % 2**15
                continue
            _, length, kind = struct.unpack_from("<IHB", data, at)
            pending, at = pending + data[at + 7 : at + 7 + length], at + 7 + length
            if kind in (1, 4):  # a whole record, or the last part of one
                records.append(Record.FromString(pending))
                pending = b""
    return records


@pytest.mark.slow
def test_wandb_gets_each_row_once_over_several_sessions(tmp_path, monkeypatch):
    require(find_spec("wandb"), "needs the extra wandb")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    run = new_run(tmp_path / "a", LABELS | {"tracking.sinks": ["wandb"]})
    with live_tracking(run, run.config().tracking):
        add_rows(run, 1, 2)
    add_rows(run, 3, 4)
    finish_run(run, 4, 7.0)
    other = finished_run(tmp_path / "b")
    for _ in range(2):
        cli("sync", "exp_dir=.", "tracking=wandb", cwd=tmp_path)
    assert [len(list(f.path.glob("wandb/offline-run-*"))) for f in (run, other)] == [2, 1]

    monkeypatch.delenv("WANDB_MODE")
    from rlpipe.tracking.sinks.wandb_sink import _mode

    assert _mode(RunReport(run)) == "offline"  # a later sync does not upload it unasked

    records = wandb_records(run)
    rows = [
        {
            item.key or "/".join(item.nested_key): json.loads(item.value_json)
            for item in r.history.item
        }
        for r in records
        if r.HasField("history")
    ]
    assert [(row["_step"], row["episode/return"], row["_timestamp"]) for row in rows] == [
        (BATCH * n, n / 2, BEGAN + 10 * n) for n in range(1, 5)
    ]
    assert rows[-1]["eval/return"] == 7.0
    starts = [record.run for record in records if record.HasField("run")]
    assert {(start.run_id, start.project) for start in starts} == {(run.status()["uid"], "rlpipe")}
    first = starts[0]
    assert (first.display_name, first.notes) == ("first try", "with a new reward")
    assert list(first.tags) == ["team=legs"]
    assert [r.exit.exit_code for r in records if r.HasField("exit")] == [255, 0]
    assert not any(record.HasField("stats") or record.HasField("environment") for record in records)
