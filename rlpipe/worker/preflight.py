"""The process that traces runs' terms and networks before they are submitted to Slurm."""

import sys

import jax

from rlpipe.assemble import make_trainer
from rlpipe.config.changes import fingerprint, training_values
from rlpipe.config.sizing import require_multiple
from rlpipe.config.validate import updated
from rlpipe.diagnose.memory import estimate
from rlpipe.errors import UserError
from rlpipe.physics.traits import HOST_ENGINE
from rlpipe.runs.folder import RunFolder
from rlpipe.scene.scene import open_scene
from rlpipe.training.programs import state_shapes


def trace(folder: RunFolder) -> None:
    """Trace one run's rollout and update without compiling them, so that mistakes raise here."""
    config = folder.launch_config()
    need = estimate(open_scene(folder.active_model, config.environment).model, config.workload)
    if need.too_intricate and config.guards.check_memory:
        raise UserError(f"{need.problem}.\n{need.advice()}")
    devices = config.launcher.nodes * max(1, config.launcher.gpus_per_node)
    require_multiple(config.worlds, devices, f"the worlds do not divide among {devices} devices")
    # The host's engine is the fastest to trace, and terms see the same state on every engine.
    config = updated(config, {"physics.engine": HOST_ENGINE})
    trainer = make_trainer(config, folder.active_model, folder.linked)
    shapes = state_shapes(trainer)
    rollout = jax.eval_shape(trainer.collect, shapes.learner, shapes.experience)[1]
    jax.eval_shape(trainer.learn, shapes.learner, rollout, trainer.schedule(0))


def main() -> None:
    """Trace the run folders in the arguments, skipping those that differ only in seed or lr."""
    distinct = {}
    for folder in map(RunFolder, sys.argv[1:]):
        config = folder.launch_config()
        harmless = {"seed": 0, f"{config.learning.KEY}.lr": 0}
        distinct[fingerprint(training_values(config) | harmless)] = folder
    for folder in distinct.values():
        try:
            trace(folder)
        except UserError as error:
            sys.exit(f"{folder.path.name}: {error}")


if __name__ == "__main__":
    main()
