"""A run's engine alone, against its rollout and its whole iteration. Prints each in steps/s.

    python benchmarks/bare.py RUN

The engine repeats the states and controls of a real rollout from the run's last checkpoint. They
take turns, so that a machine whose speed drifts slows all alike.
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from rlpipe.launch.environment import jax_environment
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder

TURNS = 7


def main() -> None:
    folder = RunFolder.existing(sys.argv[1])
    config = folder.config()
    os.environ.update(jax_environment(config))
    import jax

    from rlpipe import trees
    from rlpipe.assemble import make_trainer
    from rlpipe.physics.compiling import options_for
    from rlpipe.training.devices import Devices
    from rlpipe.training.programs import compile_programs, state_shapes

    devices = Devices(config.device, config.launcher.nodes, config.xla.cpu_devices)
    trainer = make_trainer(config, folder.model, folder.linked, devices.mesh)
    env, programs = trainer.env.unwrapped, compile_programs(trainer, devices, start=False)
    arrays = checkpoints.find(folder.path, "latest").arrays()
    state = devices.place(trees.from_arrays(state_shapes(trainer), arrays, ""))
    worlds = state.experience.env.worlds.state

    def collect() -> Any:
        return programs.collect(state.learner, state.experience)[1]

    def iteration() -> Any:
        return programs.learn(state.learner, collect(), trainer.schedule(0))

    def controls(action: jax.Array) -> jax.Array:
        return jax.vmap(env.world(state.experience.env.shared).act)(worlds, action[:, None])[1]

    def physics_only(worlds: Any, trace: Any, ctrls: jax.Array) -> Any:
        def step(physics: Any, inputs: Any) -> tuple[Any, jax.Array]:
            physics = env.engine(physics.replace(**inputs[0]), inputs[1], worlds.fields)
            return physics, physics.qpos

        return jax.lax.scan(step, worlds.physics, (trace, ctrls))

    def seconds(function: Callable[..., Any], *arguments: Any) -> float:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        return time.perf_counter() - start

    rollout = collect()
    inputs = worlds, rollout.trace, jax.jit(jax.vmap(controls))(rollout.action)
    bare = jax.jit(physics_only, compiler_options=options_for(config.physics.engine))
    turns = [(seconds(bare, *inputs), seconds(collect), seconds(iteration)) for _ in range(TURNS)]
    print(*(config.batch_steps / np.median(turns[1:], axis=0)))


if __name__ == "__main__":
    main()
