"""Settling which engine a run uses."""

from pathlib import Path

from rlpipe.config.schema import Config
from rlpipe.config.validate import updated
from rlpipe.physics.traits import ENGINES, HOST_ENGINE, choose_engine
from rlpipe.scene import store
from rlpipe.scene.build import build_model
from rlpipe.scene.description import Description


def with_engine(config: Config, model: Path, on_node: bool = False) -> tuple[Config, list[str]]:
    """The config with its engine named, and what the user should know of that choice.

    A login node cannot tell whether an engine starts on the cluster's GPUs, so the job asks again.
    """
    wanted = config.physics.engine
    if config.task.make and wanted != "auto":  # it steps itself; the key only tunes JAX for it
        return config, []
    if config.task.make or wanted == HOST_ENGINE or (wanted == "auto" and config.device == "cpu"):
        return updated(config, {"physics.engine": HOST_ENGINE}), []
    here = on_node or config.launcher.kind == "local"
    engine, remarks = choose_engine(store.load_spec(model).compile(), wanted, config.device, here)
    if limits := ENGINES[engine].solver_limits(config.robot):
        listed = ", ".join(f"{option}={limit}" for option, limit in limits.items())
        remarks.append(
            f"With physics={engine} the solver is cut short, to {listed} "
            "(robot.solver_iterations, robot.line_search_iterations)."
        )
    provisional = wanted == "auto" and not here
    return updated(config, {"physics.engine": engine, "physics.provisional": provisional}), remarks


def build_for_engine(config: Config, folder: Path) -> Description:
    """Build the model. The robot touches itself if it should, and if the engine can afford that."""
    traits = ENGINES.get(config.physics.engine, ENGINES[HOST_ENGINE])
    robot, mode = config.robot, config.task.collisions
    if robot.self_collisions or mode == "all":
        mode = "all" if traits.skips_distant_pairs else mode and "floor"
    return build_model(updated(config, {"robot.collisions": robot.collisions or mode}), folder)
