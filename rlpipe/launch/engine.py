"""Settling which engine a run uses."""

from pathlib import Path

from rlpipe.config.schema import Config
from rlpipe.config.validate import updated
from rlpipe.physics.traits import ENGINES, HOST_ENGINE, choose_engine
from rlpipe.scene import store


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


def with_collisions(config: Config) -> Config:
    """The config to build the model from: `robot.self_collisions` holds where it is affordable."""
    traits = ENGINES.get(config.physics.engine, ENGINES[HOST_ENGINE])
    wanted = config.robot.self_collisions and config.robot.collisions is None
    return (
        updated(config, {"robot.collisions": "all"})
        if wanted and traits.skips_distant_pairs
        else config
    )
