"""What the loop does around an iteration, and that the default recipe learns."""

import json
import re

import jax
import psutil
import pytest
from support import (
    BATCH,
    TINY,
    arrays_of,
    cli,
    finish,
    incidents_of,
    rows_of,
    start,
    status_of,
    steps,
    trainer_of,
    wait_for,
)

from rlpipe.runs import checkpoints
from rlpipe.training.programs import state_shapes


@pytest.mark.slow
def test_only_the_networks_take_the_chosen_precision():
    trainer = trainer_of("task=walking", "physics=mjx", "xla.matmul_precision=default")
    shapes = state_shapes(trainer)
    with jax.default_matmul_precision("highest"):  # as in a worker
        text = jax.jit(trainer.act).lower(shapes.learner, shapes.experience).as_text()
    products = re.findall("dot_general.*", text)
    layers = len(trainer.algorithm.network.actor_layers) + 1
    assert len([line for line in products if "HIGHEST" not in line]) == layers < len(products)


@pytest.mark.slow
def test_an_evaluation_in_the_background_changes_nothing(tmp_path):
    for name, background in {"beside": "true", "between": "false"}.items():
        extra = ["eval.every=2", f"eval.background={background}", f"exp_dir={name}"]
        assert "by the wall clock" in cli(*TINY, steps(7), *extra, cwd=tmp_path)
    beside, between = tmp_path / "beside", tmp_path / "between"
    assert rows_of(beside) == rows_of(between)
    scores = {row["step"]: row["eval/return"] for row in rows_of(beside) if "eval/return" in row}
    assert list(scores) == [2 * BATCH, 4 * BATCH, 6 * BATCH]
    assert (beside / "eval.json").read_text() == (between / "eval.json").read_text()
    assert checkpoints.find(beside, "best").step == checkpoints.find(between, "best").step
    assert all(
        (array == arrays_of(between)[name]).all() for name, array in arrays_of(beside).items()
    )


@pytest.mark.slow
def test_training_goes_on_while_an_evaluation_in_the_background_stands_still(tmp_path):
    run = tmp_path / "run"
    extra = ["eval.every=2", "eval.background=true", "checkpoint.every_s=0", f"exp_dir={run}"]
    process = start(*TINY, steps(10**6), *extra, cwd=tmp_path)
    worker = psutil.Process(wait_for(lambda: status_of(run).get("worker_pid"), "the worker"))

    def evaluators():
        own = [p for p in psutil.process_iter(["ppid", "cmdline"]) if p.info["ppid"] == worker.pid]
        return [p for p in own if "rlpipe.evaluate.background" in (p.info["cmdline"] or ())]

    (evaluator,) = wait_for(evaluators, "it")
    evaluator.suspend()
    stuck = len(rows_of(run))
    wait_for(lambda: status_of(run)["step"] > (stuck + 100) * BATCH, "100 further iterations")
    assert max(checkpoints.steps_in(run / "checkpoints")) <= rows_of(run)[-1]["step"]
    evaluator.resume()
    process.terminate()
    assert "cannot keep up with the evaluations" in finish(process, 143)
    rows = rows_of(run)
    assert [row["step"] for row in rows] == [BATCH * n for n in range(1, len(rows) + 1)]
    assert "eval/return" in rows[1] and checkpoints.find(run, "latest").step == rows[-1]["step"]
    assert not evaluator.is_running()


@pytest.mark.slow
def test_the_best_checkpoint_is_chosen_on_other_starts_than_the_final_score_has(tmp_path):
    run = tmp_path / "run"
    cli(*TINY, steps(2), "eval.every=2", "seed=3", f"exp_dir={run}", cwd=tmp_path)

    def score(*overrides):
        cli("eval", f"exp_dir={run}", *overrides, cwd=tmp_path)
        return json.loads((run / "eval.json").read_text())["return"]

    final, chosen_on = status_of(run)["final_return"], rows_of(run)[-1]["eval/return"]
    assert checkpoints.find(run, "best").notes["best_score"] == chosen_on != final
    assert score() == final != score("seed=3")


@pytest.mark.slow
def test_the_best_score_is_forgotten_when_a_rewards_code_changes(tmp_path):
    code, run = tmp_path / "lab.py", tmp_path / "run"
    code.write_text("def bonus(state):\n    return 100.0\n")
    bonus = "+task.rewards.bonus={_target_:lab.bonus,weight:1}"
    cli(*TINY, bonus, steps(2), f"exp_dir={run}", cwd=tmp_path)
    assert checkpoints.find(run, "best").notes["best_score"] > 10
    code.write_text("def bonus(state):\n    return 0.0\n")
    cli(steps(4), "accept_changes=true", f"exp_dir={run}", cwd=tmp_path)
    best = checkpoints.find(run, "best")
    assert best.step == 4 * BATCH and best.notes["best_score"] < 10


@pytest.mark.slow
def test_a_value_loss_that_runs_away_is_an_incident(tmp_path):
    grows = "+task.rewards.mine={_target_:user_terms.constant,weight:1,value:0}"
    ramp = "key:task.rewards.mine.value,start:0,end:1e4,after:256,until:512"
    ramp = f"+task.curriculum.up={{_target_:rlpipe.env.curricula.by_steps,{ramp}}}"
    cli(*TINY, grows, ramp, steps(8), "exp_dir=run", cwd=tmp_path)
    (incident,) = incidents_of(tmp_path / "run")
    assert (incident["kind"], incident["source"]) == ("runaway", "loss/value")
    assert "![" in (incident["folder"] / "report.md").read_text()
