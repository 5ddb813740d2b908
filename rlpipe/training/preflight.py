"""The process that traces runs' terms and networks before they are submitted to Slurm."""

import sys

import jax

from rlpipe.config.changes import fingerprint, training_values
from rlpipe.config.validate import updated
from rlpipe.diagnose.memory import estimate
from rlpipe.errors import UserError
from rlpipe.runs.folder import RunFolder
from rlpipe.training.assemble import make_env, make_trainer
from rlpipe.training.programs import state_shapes
from rlpipe.training.snapshot import load_rival


def trace(folder: RunFolder) -> None:
    config = folder.launch_config()
    # The native engine traces at once, and the terms do not know the difference.
    env = make_env(updated(config, {"physics.engine": "native"}), folder.active_model)
    need = estimate(env.scene.model, config)
    if need.too_intricate and config.guards.check_memory:
        raise UserError(f"{need.problem}.\n{need.advice()}")
    devices = config.launcher.nodes * max(1, config.launcher.gpus)
    trainer = make_trainer(config, env, load_rival(folder.opponent, config, env), devices)
    shapes = state_shapes(trainer)
    jax.eval_shape(trainer.collect, shapes.learner, shapes.experience)


def main() -> None:
    distinct = {}
    for folder in map(RunFolder, sys.argv[1:]):
        values = training_values(folder.launch_config()) | {"seed": 0, "ppo.lr": 0}
        distinct[fingerprint(values)] = folder
    for folder in distinct.values():
        try:
            trace(folder)
        except UserError as error:
            sys.exit(f"{folder.path.name}: {error}")


if __name__ == "__main__":
    main()
