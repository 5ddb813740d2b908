"""A path that a command names is read as it is now, although the run it builds on has a copy."""

import os
import shutil
from unittest import mock

import numpy as np
import pytest
from support import TESTS, TINY, config_of, trials_of

from rlpipe.cli.inspection import opened_run
from rlpipe.config.validate import to_yaml
from rlpipe.prepare.base_config import training_config
from rlpipe.prepare.folder import planned, prepare
from rlpipe.prepare.linked_files import find_linked, find_parent, replace_copy
from rlpipe.prepare.request import parse
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder
from rlpipe.scene import store

BOX = '<mujoco><worldbody><body name="b" pos="0 5 5"><geom size="{}"/></body></worldbody></mujoco>'


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ):  # opening a run sets JAX's variables
        yield tmp_path


def saved(path, step, config=None):
    """A checkpoint without arrays."""
    path.mkdir(parents=True)
    notes = {"config": config or config_of().to_dict(), "best_step": None}
    files = checkpoints._checksums(path, checkpoints.STATE)
    checkpoints._write_manifest(path, {"format": 3, "step": step, "notes": notes, "files": files})
    return path


def created(*typed):
    """A run that has been set up, and has saved once."""
    (trial,) = trials_of([*typed, "device=cpu", "render=none", "tracking=none"])
    with trial.folder.locked():
        config = prepare(trial.config, trial.folder)
    saved(trial.folder.checkpoints / "1", 1, config.to_dict())
    return trial.folder


def model_of(*typed):
    request = parse(list(typed))
    config, origin = training_config(request.overrides, request.sources)
    with planned(config, origin.run, origin.typed) as plan:
        return store.digest(plan.model)


@pytest.mark.slow
@pytest.mark.parametrize("edited", ["robot.path=pole.xml", "task.scene.box.path=box.xml"])
def test_an_edited_model_file_is_read_where_it_is_typed(home, edited):
    pole = (TESTS.parent / "tasks/models/cartpole.xml").read_text()
    (home / "pole.xml").write_text(pole)
    (home / "box.xml").write_text(BOX.format(0.1))
    run = created(*TINY, "robot.path=pole.xml", "task.scene.box.path=box.xml", "exp_dir=run")
    (home / "pole.xml").write_text(pole.replace("<worldbody>", '<worldbody><site name="new"/>'))
    (home / "box.xml").write_text(BOX.format(0.2))
    old, new = store.digest(run.model), store.digest(created("init_from=run", edited).model)
    assert old != new
    assert model_of("init_from=run") == model_of("-cd", "run") == old
    assert model_of("-cd", "run", edited) == model_of("init_from=run", edited, "debug=smoke") == new
    with opened_run(parse(["exp_dir=run", edited]), reads_typed=True) as subject:
        assert store.digest(subject.model) == new
    (home / edited.partition("=")[2]).unlink()
    assert model_of("init_from=run", edited) == old


@pytest.mark.slow
def test_an_edited_clip_is_read_where_it_is_typed(home):
    def write_clip(frames):
        np.savez("clip.npz", qpos=[np.tile(pose, (frames, 1))], length=[frames], fps=50)

    pose = store.load_spec(created("task=reach").model).compile().key("home").qpos
    write_clip(20)
    created("task=imitation", "robot=arm", "task.body=arm", "task.clip=clip.npz", "exp_dir=run")
    write_clip(40)
    lengths = [
        store.stored_clip(created("init_from=run", *typed).model).length[0]
        for typed in ([], ["task.clip=clip.npz"])
    ]
    assert lengths[1] == lengths[0] + 20


@pytest.mark.parametrize(
    ("copy", "typed", "setting"),
    [
        ("teacher", "algorithm.teacher=other", ["algorithm=distill"]),
        ("opponent", "task.opponent.run=other", ["task.opponent.kind=run"]),
        ("parent", "init_from=other", []),
    ],
)
def test_a_run_that_has_trained_on_is_read_where_it_is_typed(home, copy, typed, setting):
    def step(*arguments):
        request = parse(list(arguments))
        config, origin = training_config(request.overrides, request.sources)
        linked = find_linked(config.links, origin, config.checkpoint.load)
        found = find_parent(config, origin)[0] if copy == "parent" else linked[copy]
        return checkpoints.Checkpoint.verified(found).step

    request, run = parse(["task=sumo", typed, *setting]), RunFolder("run")
    config = request.training_config()
    run.path.mkdir(), run.adopt(), run.config_file.write_text(to_yaml(config))
    replace_copy(run.path / copy, saved(home / "other/checkpoints/1", 1))
    saved(home / "other/checkpoints/2", 2)
    for start in (["-cd", "run"], *([["init_from=run"]] if copy != "parent" else [])):
        assert (step(*start), step(*start, typed)) == (1, 2)
    shutil.rmtree(home / "other")
    assert step("-cd", "run", typed) == 1
