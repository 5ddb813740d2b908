"""A run's engine alone, against its whole training iteration. Prints both in steps per second.

    python benchmarks/bare.py RUN

The engine repeats the states and controls of a real rollout from the run's last checkpoint. The two
take turns, so that a machine whose speed drifts slows both alike.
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

    from rlpipe.env.actuation import action_scale, spread
    from rlpipe.training.assemble import make_env, make_trainer
    from rlpipe.physics.compiling import options_for
    from rlpipe.training.devices import Devices
    from rlpipe.training.programs import compile_programs, state_shapes
    from rlpipe.training.snapshot import from_arrays

    devices = Devices(config)
    env = make_env(config, folder.model, devices.mesh)
    trainer, robot = make_trainer(config, env), env.scene.robots[0]
    programs = compile_programs(trainer, devices, start=False)
    arrays = checkpoints.find(folder.path, "latest").arrays()
    state = devices.place(from_arrays(state_shapes(trainer), arrays, ""))

    def iteration() -> tuple[Any, Any]:
        rollout = programs.collect(state.learner, state.experience)[1]
        return rollout, programs.learn(state.learner, rollout, trainer.pace(0))

    def physics_only(worlds: Any, trace: Any, ctrls: jax.Array) -> Any:
        def step(physics: Any, inputs: Any) -> tuple[Any, jax.Array]:
            physics = env.engine(physics.replace(**inputs[0]), inputs[1], worlds.fields)
            return physics, physics.qpos

        return jax.lax.scan(step, worlds.physics, (trace, ctrls))

    def seconds(function: Callable[..., Any], *arguments: Any) -> float:
        start = time.perf_counter()
        jax.block_until_ready(function(*arguments))
        return time.perf_counter() - start

    rollout = iteration()[0]
    home = env.scene.model.key("home").ctrl.astype(np.float32)
    ctrls = home + spread(robot, rollout.action * action_scale(robot))
    inputs = state.experience.actors.worlds.state, rollout.trace, ctrls
    bare = jax.jit(physics_only, compiler_options=options_for(config.physics.engine))
    seconds(bare, *inputs)
    turns = [(seconds(bare, *inputs), seconds(iteration)) for _ in range(TURNS)]
    print(*(config.batch_steps / np.median(turns, axis=0)))


if __name__ == "__main__":
    main()
