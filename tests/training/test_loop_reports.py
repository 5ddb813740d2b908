"""What the collapse guard and the memory reports say, given a stand-in for a running session."""

import json
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import TINY, config_of, plan_of, scene_of

from rlpipe.assemble import task_tests
from rlpipe.config.parts import Budget
from rlpipe.diagnose.collapse import Drop
from rlpipe.diagnose.memory import estimate
from rlpipe.learn.algorithm import Algorithm
from rlpipe.learn.hooks import Hooks
from rlpipe.learn.ppo import PpoHooks
from rlpipe.runs.folder import RunFolder
from rlpipe.training.guards.collapse import CollapseGuard
from rlpipe.training.probes import Probes
from rlpipe.training.programs import Programs, _through_host


def collapse_guard(path, hooks=PpoHooks, best_step=0):
    notes = {"best_step": best_step, "best_score": 100.0, "lowest_return": None}
    session = SimpleNamespace(
        folder=RunFolder(path),
        budget=Budget(worlds=4, rollout_steps=8, total_steps=10**6),
        trainer=SimpleNamespace(env=SimpleNamespace(episode_steps=1000), hooks=hooks(None)),
        devices=SimpleNamespace(leads=True, agree=lambda *flags: flags),
        saver=SimpleNamespace(wait=lambda: None),
        notes=notes | {"watch_from": 0, "rollbacks": 0},
        step=96,
    )
    return CollapseGuard(session, config_of(*TINY).guards)


def summaries(path):
    return [json.loads(file.read_text())["summary"] for file in path.glob("*/*/incident.json")]


def test_a_warm_start_can_collapse_before_any_training_episode_has_ended(tmp_path):
    guard, row = collapse_guard(tmp_path), {"step": 96, "episode/count": 0}
    guard.inspect(row | {"eval/return": 51})
    assert not summaries(tmp_path)
    guard.inspect(row | {"eval/return": 49})
    (summary,) = summaries(tmp_path)
    assert "fell from 100 to 49" in summary


def test_a_collapse_keeps_the_checkpoint_before_the_peak_beside_a_users_copies(tmp_path):
    guard = collapse_guard(tmp_path, best_step=None)
    for name in ("32", "64", "64-copy", "96"):
        (tmp_path / "checkpoints" / name).mkdir(parents=True)
        (tmp_path / "checkpoints" / name / "name").write_text(name)
    guard.rows.append({"step": 96})
    guard._report(Drop(64, 100, 0), roll_back=False)
    assert [file.read_text() for file in tmp_path.glob("incidents/*/before/name")] == ["64"]


@pytest.mark.parametrize(
    ("hooks", "said"), [(PpoHooks, "learning rate times 0.3"), (Hooks, "keeps its learning rate")]
)
def test_a_rollback_reports_a_lower_learning_rate_only_if_there_is_one(tmp_path, hooks, said):
    guard = collapse_guard(tmp_path, hooks)
    guard.rows.append({"step": 96})
    guard._report(Drop(64, 100, 0), roll_back=True)
    assert said in summaries(tmp_path)[0]


def test_the_memory_report_has_an_update_that_runs_on_one_of_several_devices(tmp_path):
    config, model = plan_of(*TINY)
    program = jax.jit(lambda x: 2 * x).lower(np.zeros(1000, np.float32)).compile()
    session = SimpleNamespace(
        folder=SimpleNamespace(path=tmp_path, model=model),
        trainer=SimpleNamespace(hooks=Hooks(None)),
        programs=Programs(program, _through_host(program), None),
    )
    Probes(session, config.debug, config.environment, config.workload)._report_memory()
    rows = [line.split()[:3] for line in (tmp_path / "debug/memory.txt").read_text().splitlines()]
    assert ["rollout", "4.0", "kB"] in rows and ["update", "4.0", "kB"] in rows


def test_an_algorithm_without_the_key_buffer_steps_is_not_advised_to_set_it():
    need = estimate(scene_of(*TINY).model, plan_of(*TINY)[0].workload, buffer_bytes=1e12)
    assert need.problem and need.overrides[0].startswith("num_envs=")
    assert replace(need, buffer_steps=10**6).overrides[0].startswith("algorithm.buffer_steps=")


def test_the_tests_feed_a_policy_the_group_that_its_algorithm_reads():
    class Privileged(Algorithm):
        actor_group = "critic"

    assert task_tests(plan_of(*TINY)[0], Privileged(None)).actor_group == "critic"
