"""Steps per second of a run's engine alone, with no policy, task or learning.

    python benchmarks/bare.py RUN

It steps the worlds of the run's last checkpoint, with noise around their last controls.
"""

import os
import sys
import time

import numpy as np

from rlpipe.launch.environment import jax_environment
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder


def main() -> None:
    folder = RunFolder.existing(sys.argv[1])
    config = folder.config()
    os.environ.update(jax_environment(config))
    import jax

    from rlpipe.env.actuation import controls
    from rlpipe.training.assemble import make_env, make_trainer
    from rlpipe.training.programs import state_shapes
    from rlpipe.training.snapshot import from_arrays

    env = make_env(config, folder.model)
    arrays = checkpoints.find(folder.path, "latest").arrays()
    saved = from_arrays(state_shapes(make_trainer(config, env)), arrays, "")
    worlds = jax.device_put(saved.experience.actors.worlds.state)
    held = jax.vmap(controls)(worlds)
    ctrls = held + np.random.default_rng(0).normal(0, 0.15, (config.ppo.rollout_steps, *held.shape))

    @jax.jit
    def rollout() -> jax.Array:
        def step(physics: object, ctrl: jax.Array) -> tuple[object, None]:
            return env.engine(physics, ctrl, worlds.fields), None

        return jax.lax.scan(step, worlds.physics, ctrls)[0].qpos

    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        rollout().block_until_ready()
        seconds.append(time.perf_counter() - start)
    print(config.batch_steps / np.median(seconds[1:]))


if __name__ == "__main__":
    main()
