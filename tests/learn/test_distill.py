"""A blind cartpole learns from one that sees its velocities."""

import json
import shutil

import jax
import numpy as np
import pytest
from support import TINY, assert_same_run, cli, plan_of, quick, rows_of, steps, trainer_of
from trained_run import refused

from rlpipe.assemble import make_trainer
from rlpipe.errors import UserError
from rlpipe.evaluate.policies import interface
from rlpipe.runs import checkpoints
from rlpipe.training.programs import seed_key
from rlpipe.trees import to_arrays

STUDENT = [*TINY, "task.withheld=[velocity]", "algorithm=distill"]
HISTORY = "task.observations.actor.position.history=2"


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """Its folder, its trainer and its policy, whose random weights are large enough to matter."""
    trainer, path = trainer_of(*TINY), tmp_path_factory.mktemp("teacher") / "1"
    state = jax.device_get(quick(trainer.start)(seed_key(0)))
    params = state.learner.params
    params["actor"]["trunk"]["Dense_2"]["kernel"] = (
        100 * params["actor"]["trunk"]["Dense_2"]["kernel"]
    )
    notes = {"interface": interface(trainer.env.spec), "config": plan_of(*TINY)[0].to_dict()}
    checkpoints.write(path, 1, to_arrays(state), notes)
    return path, trainer, state.learner.policy


def student_of(teacher, *overrides):
    config, model = plan_of(*STUDENT, f"algorithm.teacher={teacher[0]}", *overrides)
    return make_trainer(config, model, {"teacher": teacher[0]})


@pytest.mark.slow
def test_the_student_is_pulled_to_what_the_teacher_would_do_in_its_states(teacher):
    student = student_of(teacher, HISTORY, "ppo.epochs=1", "ppo.minibatches=1")
    assert [term.name for term in student.env.spec.groups["actor"]] == ["position"]
    state = quick(student.start)(seed_key(0))
    learner, (_, rollout, _) = (
        state.learner,
        quick(student.collect)(state.learner, state.experience),
    )
    truth = rollout.obs["critic"].reshape(-1, 5)
    wanted = teacher[1].algorithm.apply(teacher[2], np.zeros((len(truth), 0)), truth)[0]
    gap = np.mean(np.square(rollout.extras["mean"].reshape(-1, 1) - wanted))
    learn, losses = quick(student.learn), []
    for _ in range(60):
        learner, metrics = learn(learner, rollout, student.schedule(0))
        losses.append(metrics["loss/policy"])
    assert losses[0] == pytest.approx(gap, rel=1e-4) and losses[-1] < 0.5 * gap
    assert metrics["policy/std"] == pytest.approx(0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("task.observations.actor.velocity=null", "sees 'velocity' .2 numbers., which this task"),
        ("task.observations.actor.velocity._target_=user_terms.clock", "velocity._target_="),
        ("task.control_dt=0.01", "trained with task.control_dt="),
        ("algorithm.lr=0", "positive numbers"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(teacher, change, message):
    with pytest.raises(UserError, match=message):
        student_of(teacher, change)


def test_a_teacher_must_be_named_and_exist(tmp_path):
    assert "algorithm.teacher=RUN" in refused(*STUDENT, cwd=tmp_path)
    assert "nowhere" in refused(*STUDENT, "algorithm.teacher=nowhere", cwd=tmp_path)


@pytest.mark.slow
def test_a_recurrent_student_resumes_without_its_teacher_and_goes_on_with_ppo(teacher, tmp_path):
    shutil.copytree(teacher[0], tmp_path / "the teacher")
    command = [*STUDENT, "network=gru", "algorithm.teacher=the teacher"]
    cli(*command, steps(6), "exp_dir=whole", cwd=tmp_path)
    cli(*command, steps(3), "exp_dir=parts", cwd=tmp_path)
    shutil.rmtree(tmp_path / "the teacher")
    assert "Resuming" in cli(*command, steps(6), "exp_dir=parts", cwd=tmp_path)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    inputs = json.loads((tmp_path / "whole/export/policy.json").read_bytes())["inputs"]
    assert list(inputs) == ["position", "carry"]
    said = cli("init_from=whole", "algorithm=ppo", steps(2), "exp_dir=more", cwd=tmp_path)
    assert "inputs are the same" in said and "ppo/kl" in rows_of(tmp_path / "more")[0]
    assert rows_of(tmp_path / "more")[0]["policy/std"] == pytest.approx(0.15, rel=0.1)
