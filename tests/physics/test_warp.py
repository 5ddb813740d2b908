"""What is particular to driving Warp, and to machines on which it cannot start."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import ROBOTS, config_of, env_of, plan_of, require, script

from rlpipe.config.changes import differences
from rlpipe.config.compose import compose
from rlpipe.errors import UserError
from rlpipe.launch.environment import jax_environment
from rlpipe.physics import traits
from rlpipe.physics.engines import make_engine
from rlpipe.physics.interface import at_home
from rlpipe.physics.warp_buffers import Overflow, buffers, cures
from rlpipe.physics.warp_runtime import Card, gpu_obstacle, start_warp
from rlpipe.prepare.engine import with_engine
from rlpipe.scene.scene import open_scene
from rlpipe.worker.main import is_out_of_memory


@pytest.fixture(autouse=True)
def _has_warp():
    require(find_spec("warp"), "needs the extra `warp`")


@pytest.mark.slow
def test_a_control_step_is_one_call_that_owes_nothing_to_the_calls_before():
    scene = env_of("task=walking").scene
    config = config_of("physics=warp")
    model, step = scene.model, make_engine(scene, config.physics, config.robot)
    home = jax.tree.map(lambda leaf: np.stack([leaf] * 3), at_home(model))
    home = home.replace(qpos=home.qpos - 0.002 * (np.arange(model.nq) == 2))
    ctrl = np.tile(np.float32(model.key_ctrl), (3, 1))
    fields = {"body_mass": np.tile(np.float32(model.body_mass), (3, 1))}
    first = step(home, ctrl, fields)
    wrecked = home.replace(qvel=home.qvel + np.float32([[np.nan], [1e9], [-30]]))
    assert not np.isfinite(step(wrecked, -ctrl, {"body_mass": 9 * fields["body_mass"]}).qpos).all()
    jax.tree.map(np.testing.assert_array_equal, step(home, ctrl, fields), first)
    (operands,) = re.findall(r"custom_call @\w+\((.*?)\)", step.lower(home, ctrl, fields).as_text())
    assert operands.count("%") == 1


@pytest.mark.parametrize(
    ("driver", "cards", "remedy"),
    [
        ((12, 4), [], r"R580.* CUDA 12.4. Fix: update the driver, or install .*\+cu12"),
        ((11, 8), [], "CUDA 11.8. Fix: update the driver$"),
        (None, [], "finds no GPU"),
        ((13, 0), [Card("Tesla V100", 70, True)], "7.5 or more.*V100"),
        ((13, 0), [Card("GRID A100", 80, False)], "no memory pools on the GRID A100"),
    ],
)
def test_each_obstacle_names_its_remedy(driver, cards, remedy):
    assert re.search(remedy, gpu_obstacle((13, 0), driver, cards, 75))
    assert gpu_obstacle((13, 0), (13, 1), [Card("H100", 90, True)], 75) is None


def test_a_card_without_memory_pools_stops_warp_from_starting(monkeypatch):
    import warp as wp

    card = SimpleNamespace(name="GRID A100", arch=80)
    monkeypatch.setattr(wp, "get_cuda_devices", lambda: [card])
    monkeypatch.setattr(wp, "is_mempool_enabled", lambda device: device is not card)
    with pytest.raises(UserError, match="no memory pools"):
        start_warp(on_gpu=True)


@pytest.mark.slow
@pytest.mark.parametrize("case", [["robot=g1", "terrain=rough"], ["robot=go1"], ["task=lift"]])
def test_the_memory_estimate_covers_what_warp_allocates_and_little_more(case):
    require(ROBOTS.exists(), "needs the real robot files in ../shared/robots")
    estimated, allocated = script("benchmarks/warp_memory.py").estimated_and_allocated(case)
    assert allocated <= estimated <= 1.25 * allocated


def test_warps_own_words_for_a_lack_of_memory_are_recognised():
    assert is_out_of_memory(RuntimeError("Failed to allocate 3221225472 bytes on device 'cuda:0'"))


def test_the_overflow_flags_are_warps():
    from rlpipe.physics.warp import mjw

    assert all(flag == mjw.OverflowType[flag.name] for flag in Overflow)


def test_each_overflow_gets_only_the_cure_that_helps_it():
    config, folder = plan_of("task=walking", "terrain=rough", "robot.collisions=all")
    model = open_scene(folder, config.environment).model
    before, setup = buffers(model, config.physics), (model, config.physics, config.terrain)

    def cured(flag):
        (cure,) = cures(flag, *setup)
        after = compose(cure.overrides, frozen=config)
        return buffers(model, after.physics), set(differences(config, after))

    assert before.rows < 512 < 2 * before.rows
    for flag in (Overflow.NEFC, Overflow.NJMAX_NNZ):
        assert cured(flag) == (before._replace(rows=512), set())
    for flag in (Overflow.BROADPHASE, Overflow.NARROWPHASE, Overflow.CCD):
        sizes, changed = cured(flag)
        assert sizes.contacts == 2 * before.contacts and sizes.rows <= 512 and not changed
    assert cured(Overflow.HFIELD) == (before, {"terrain.cell_m"})
    assert cured(Overflow.EPA_HORIZON) == (before, {"robot.meshes", "robot.cylinders"})
    assert cures(Overflow.CONTACT_MATCH, *setup)[0].overrides[0] == "physics=native"
    assert len(cures(Overflow.NEFC | Overflow.HFIELD, *setup)) == 2


def test_the_deterministic_mode_reaches_warp_and_xla():
    from rlpipe.physics.warp import make_model_and_data, mjw

    start_warp(on_gpu=False)
    model = env_of("task=cartpole").scene.model
    for wish, mode in (("true", mjw.DeterminismType.ALL), ("false", mjw.DeterminismType.NONE)):
        config = config_of("task=cartpole", f"physics.deterministic={wish}")
        assert make_model_and_data(model, config.physics, 1)[0].opt.deterministic == mode
        flags = jax_environment(config)["XLA_FLAGS"]
        assert ("--xla_gpu_deterministic_ops=true" in flags) == (wish == "true")


def test_auto_passes_over_a_warp_that_cannot_start_and_a_login_node_leaves_that_to_the_job(
    monkeypatch,
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    traits._warp_obstacle.cache_clear()
    model = plan_of("task=walking")[1]
    config, remarks = with_engine(config_of("device=gpu"), model)
    assert config.physics.engine == "mjx" and re.match("Not using warp: .*Fix: ", remarks[0])
    submitted = with_engine(config_of("device=gpu", "launcher=slurm"), model)[0].physics
    assert (submitted.engine, submitted.provisional) == ("warp", True)


def test_a_second_engine_keeps_its_kernels_where_the_first_does():
    import warp

    start_warp(on_gpu=False)
    start_warp(on_gpu=False)
    assert warp.config.kernel_cache_dir.endswith(warp.config.version)


def test_warp_starts_where_the_home_folder_takes_no_cache(tmp_path):
    (tmp_path / "home").touch()  # unlike mode bits, this stops root too
    unset = ("RLPIPE_CACHE", "WARP_CACHE_PATH", "XDG_CACHE_HOME")
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "rlpipe.physics.warp_runtime", "cpu"]
    subprocess.run(command, env=environment, check=True)
    assert list(tmp_path.glob("rlpipe-*/warp"))
