import numpy as np
import pytest
from PIL import Image
from support import cli, config_of, plan_of, require_gl, status_of

from rlpipe.config.validate import updated
from rlpipe.render.clips import render_clip, save_clip


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["egl", "osmesa", "xvfb"])
def test_each_back_end_draws_the_arrow(tmp_path, backend):
    require_gl(backend)
    config, model = plan_of("task=walking")
    config = updated(config, {"render.backend": backend})
    qpos = np.array([[0, 0, 0.3, 1, 0, 0, 0, *[0, 0.8, -1.6] * 4]])
    arrow = {"commanded": np.array([[[0, 0, 0.5], [0.5, 0, 0.5]]])}
    picture = render_clip(
        save_clip(tmp_path / "pose", config.video, qpos, arrow), model, config.video, ".png"
    )
    red, green, blue = np.asarray(Image.open(picture), int)[40:].transpose(2, 0, 1)
    assert ((green > red + 50) & (green > blue + 30)).sum() > 300


@pytest.mark.slow
def test_a_broken_renderer_does_not_stop_training(tmp_path):
    broken = {"MUJOCO_GL": "egl", "__EGL_VENDOR_LIBRARY_FILENAMES": "none.json"}
    output = cli(
        "task=walking", "debug=smoke", "tracking=none", "exp_dir=run", cwd=tmp_path, env=broken
    )
    assert "apt install libegl1" in output and "osmesa" not in output
    assert status_of(tmp_path / "run")["state"] == "finished"
    assert (tmp_path / "run/export/policy.onnx").exists()
    assert "a debug profile shrank" in cli("task=walking", "exp_dir=run", cwd=tmp_path, status=2)


@pytest.mark.slow
def test_play_needs_no_checkpoint_for_a_random_agent(tmp_path):
    require_gl()
    cli("play", "task=sumo", "agent=random", "render.seconds=0.4", cwd=tmp_path)
    assert (tmp_path / "outputs/play/sumo-wrestlers/videos/random.mp4").stat().st_size > 1000


@pytest.mark.parametrize("steps", [1, 20, 33, 200])
def test_a_clip_of_any_length_plays_in_real_time(tmp_path, steps):
    config = config_of("task=sumo")  # 20 steps a second, at 25 frames a second
    frames = np.load(save_clip(tmp_path / "clip", config.video, np.arange(steps), {}))["qpos"]
    assert frames[-1] == steps - 1 and abs(len(frames) - 1.25 * steps) <= 0.5
