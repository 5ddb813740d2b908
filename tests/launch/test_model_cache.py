"""A named robot's model is built once, and again whenever something that it reads has changed."""

import shutil

import pytest
from support import TESTS, config_of

from rlpipe.prepare import model_cache
from rlpipe.scene import store
from rlpipe.system import caches

CARTPOLE = TESTS.parent / "tasks/models/cartpole.xml"


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Gives a model's digest, and whether it had to be built."""
    monkeypatch.setenv("RLPIPE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "robot").mkdir()
    file, builds = shutil.copy(CARTPOLE, tmp_path / "robot/cartpole.xml"), []
    for module in ("prepare.model_cache", "robots.load.source"):
        monkeypatch.setattr(f"rlpipe.{module}.locate", lambda _: file)
    real = model_cache.build_for_engine
    monkeypatch.setattr(model_cache, "build_for_engine", lambda *a: builds.append(a) or real(*a))

    def build(*overrides):
        builds.clear()
        shutil.rmtree(folder := tmp_path / "model", ignore_errors=True)
        model_cache.built_model(config_of("task=cartpole", *overrides), folder)
        return store.digest(folder), bool(builds)

    return build


def test_only_what_the_build_reads_makes_another_model(build, tmp_path):
    digest, built = build()
    assert built and build("seed=3", "ppo.lr=0.1") == (digest, False)
    assert build("robot.substeps=7")[0] != digest
    file = tmp_path / "robot/cartpole.xml"
    file.write_text(file.read_text().replace("<worldbody>", '<worldbody><site name="new"/>'))
    assert build()[0] != digest


def test_a_users_file_is_always_built_and_so_is_any_without_the_cache(build):
    for overrides in (["robot=custom", f"robot.path={CARTPOLE}"], ["xla.cache=false"]):
        assert build(*overrides)[1] and build(*overrides)[1]


def test_a_damaged_copy_is_replaced(build):
    digest, _ = build()
    (kept,) = caches.model_cache().glob("*/scene.xml")
    kept.write_text(kept.read_text().replace("1", "2", 1))
    assert (build(), build()) == ((digest, True), (digest, False))


def test_the_models_that_were_used_last_are_kept(build, monkeypatch):
    monkeypatch.setattr(model_cache, "KEPT", 2)
    built = [build(f"robot.substeps={count}")[1] for count in (4, 5, 4, 6, 4, 5)]
    assert built == [True, True, False, True, False, True]
