"""What is particular to driving Warp, and to machines on which it cannot start."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

import jax
import numpy as np
import pytest
from support import config_of, env_of, plan_of, require

from rlpipe.launch.engine import with_engine
from rlpipe.physics import traits
from rlpipe.physics.engines import make_engine
from rlpipe.physics.interface import at_home
from rlpipe.physics.warp_runtime import gpu_obstacle


@pytest.fixture(autouse=True)
def _has_warp():
    require(find_spec("warp"), "needs the extra `warp`")


@pytest.mark.slow
def test_a_control_step_is_one_call_that_owes_nothing_to_the_calls_before():
    scene = env_of("task=walking").scene
    model, step = scene.model, make_engine(scene, config_of("physics=warp"))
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
        ((12, 4), {}, "R580.* CUDA 12.4. Fix: update the driver"),
        (None, {}, "finds no GPU"),
        ((13, 0), {"Tesla V100": 70}, "7.5 or more.*V100"),
    ],
)
def test_each_obstacle_names_its_remedy(driver, cards, remedy):
    assert re.search(remedy, gpu_obstacle((13, 0), driver, cards, 75))
    assert gpu_obstacle((13, 0), (13, 1), {"H100": 90}, 75) is None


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


def test_warp_starts_where_the_home_folder_takes_no_cache(tmp_path):
    (tmp_path / "home").touch()  # unlike mode bits, this stops root too
    unset = ("RLPIPE_CACHE", "WARP_CACHE_PATH", "XDG_CACHE_HOME")
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    command = [sys.executable, "-m", "rlpipe.physics.warp_runtime", "cpu"]
    subprocess.run(command, env=environment, check=True)
    assert list(tmp_path.glob("rlpipe-*/warp"))
