"""Images in a rollout, and in the networks that learn from them."""

import json

import flax.linen as nn
import jax
import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import TINY, assert_same_run, cli, incidents_of, quick, rows_of, steps, trainer_of

from rlpipe.env.protocol import Image
from rlpipe.export.to_onnx import to_onnx
from rlpipe.learn.encoders import StridedConv
from rlpipe.learn.frames import FrameBuffer, Frames
from rlpipe.training.programs import seed_key

SEEING = [
    *TINY,
    "task.cameras.eye={mount:world,pos:[0,-2,1],rpy_deg:[0,0,90],fov_deg:70,resolution:[8,6],"
    "rate_hz:12.5,range_m:[1,4],latency:[0,0.04],noise:0.01,holes:0.05}",
    "+task.observations.actor.eye={_target_:rlpipe.env.observations.depth,camera:eye}",
    *("task.episode_s=0.22", "ppo.gamma=0.8", "task.control_dt=0.02"),
]


@jax.jit
def kept(images):
    buffer, shown = jax.lax.scan(FrameBuffer.add, FrameBuffer.empty(Image(1, 2, 4), 10, 1), images)
    return Frames(buffer.images, shown)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 3), st.lists(st.booleans(), min_size=10, max_size=10))
def test_whenever_episodes_end_each_step_gets_its_image_back(clock, resets):
    image, images = np.ones(2), []
    for step, reset in enumerate(resets):
        image = np.array([step, 2.0]) if (clock + step) % 4 == 0 else image * (not reset)
        images.append([image])
    frames = kept(np.float32(images))
    assert len(frames.images) == 4
    np.testing.assert_array_equal(frames.by_step(frames.images), images)


@pytest.mark.parametrize(("height", "width", "kernel"), [(16, 24, 4), (7, 6, 3), (5, 4, 1)])
def test_the_encoders_convolution_is_flaxs_and_both_export(height, width, kernel):
    maps = np.random.default_rng(0).normal(size=(1, height, width, 2)).astype(np.float32)
    layers = nn.Conv(3, (kernel, kernel), strides=2), StridedConv(3, kernel)
    weights = quick(layers[0].init)(jax.random.key(0), maps)

    def both(flat):
        return [layer.apply(weights, flat.reshape(maps.shape)) for layer in layers]

    graph = to_onnx(both, {"maps": maps.size}, ["theirs", "ours"]).SerializeToString()
    exported = onnxruntime.InferenceSession(graph).run(None, {"maps": maps.reshape(1, -1)})
    theirs, ours = quick(both)(maps)
    np.testing.assert_allclose([ours, *exported], [theirs] * 3, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("network", ["mlp", "gru"])
def test_the_update_sees_what_the_policy_saw_and_trains_the_encoder(network):
    trainer = trainer_of(*SEEING, f"network={network}", "ppo.epochs=1", "ppo.minibatches=1")
    state = quick(trainer.start)(seed_key(0))
    _, rollout, _ = quick(trainer.collect)(state.learner, state.experience)
    assert (
        rollout.frames["eye"].images.shape == (3, 16, 48)
        and (rollout.frames["eye"].shown < 0).any()
    )
    experience, act = state.experience, quick(trainer.act)
    for time in range(8):
        np.testing.assert_allclose(
            rollout.obs["actor"][time], experience.env.obs["actor"], atol=1e-5
        )
        experience, _ = act(state.learner, experience)
    learner, metrics = quick(trainer.learn)(state.learner, rollout, trainer.schedule(0))
    assert metrics["ppo/kl"] < 1e-9
    before, after = (it.params["actor"]["encoder_eye"]["Conv_0"] for it in (state.learner, learner))
    assert (before["kernel"] != after["kernel"]).all()


@pytest.mark.slow
def test_a_run_with_a_camera_resumes_exactly_and_is_a_parent(tmp_path):
    command = [*SEEING, "network=gru", "xla.cpu_devices=2", "network.encoder.spatial_softmax=true"]
    cli(*command, steps(4), "exp_dir=whole", cwd=tmp_path)
    cli(*command, steps(1), "exp_dir=parts", cwd=tmp_path)
    assert "Resuming" in cli(*command, steps(4), "exp_dir=parts", cwd=tmp_path)
    assert_same_run(tmp_path / "whole", tmp_path / "parts")
    assert not incidents_of(tmp_path / "whole")
    assert json.loads((tmp_path / "whole/export/policy.json").read_bytes())["inputs"]["eye"] == 48
    blind = "task.observations.actor.eye=null"
    cli("init_from=whole", blind, steps(1), "exp_dir=blind", cwd=tmp_path)
    cli(*command, "init_from=blind", steps(1), "exp_dir=again", cwd=tmp_path)
    assert len(rows_of(tmp_path / "again")) == 1
