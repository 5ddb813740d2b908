import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from support import TESTS, TINY, plan_of, trainer_of

from rlpipe.training.programs import state_shapes


def compare_with_one_device():
    from rlpipe.assemble import make_trainer
    from rlpipe.training.devices import Devices
    from rlpipe.training.programs import compile_programs

    for extra in (["physics=native"], ["physics=mjx", "network=gru"], ["physics=warp"]):
        extra.append("xla.cpu_devices=4")
        (config, model), single = plan_of(*TINY, *extra), trainer_of(*TINY, *extra)
        devices = Devices(config.device, config.launcher.nodes, config.xla.cpu_devices)
        programs = compile_programs(make_trainer(config, model, {}, devices.mesh), devices, True)
        state = devices.place(programs.fresh)
        _, rollout, _ = programs.collect(state.learner, state.experience)
        assert len(rollout.action.sharding.device_set) == 4
        assert "all-gather" not in programs.learn.as_text()  # only sums cross between devices
        sharded = programs.learn(state.learner, rollout, single.schedule(0))
        state, rollout = jax.device_get((state, rollout))
        alone = jax.jit(single.learn)(state.learner, rollout, single.schedule(0))
        for ours, theirs in zip(jax.tree.leaves(sharded), jax.tree.leaves(alone), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-5)
        whole = jax.jit(single.collect)(state.learner, state.experience)[1]
        np.testing.assert_allclose(rollout.obs["actor"], whole.obs["actor"], atol=1e-4)


@pytest.mark.slow
def test_an_iteration_on_four_devices_equals_that_on_one():
    """The number of devices is fixed when JAX starts, so this needs a process of its own."""
    environment = {
        "XLA_FLAGS": "--xla_force_host_platform_device_count=4",
        "PYTHONPATH": str(TESTS),
    }
    assert subprocess.run([sys.executable, __file__], env=os.environ | environment).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(("engine", "calls_back"), [("mjx", False), ("native", True)])
def test_the_gpu_iteration_never_calls_the_host(engine, calls_back):
    trainer = trainer_of("task=walking", f"physics={engine}")
    shapes = state_shapes(trainer)

    def iteration(learner, experience):
        experience, rollout, _ = trainer.collect(learner, experience)
        return trainer.learn(learner, rollout, trainer.schedule(0)), experience

    traced = jax.jit(iteration).trace(shapes.learner, shapes.experience)
    assert any(call in str(traced.jaxpr) for call in ("callback", "ffi_call")) == calls_back


if __name__ == "__main__":
    compare_with_one_device()
