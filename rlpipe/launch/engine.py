"""Settling which engine a run uses."""

from pathlib import Path

from rlpipe.config.schema import Config
from rlpipe.config.validate import updated
from rlpipe.physics.traits import ENGINES, HOST_ENGINE, choose_engine
from rlpipe.robots import store


def with_engine(config: Config, model: Path, on_node: bool = False) -> tuple[Config, list[str]]:
    """The config with its engine named, and what the user should know of that choice.

    A login node cannot tell whether an engine starts on the cluster's GPUs, so the job asks again.
    """
    wanted = config.physics.engine
    if wanted == HOST_ENGINE or (wanted == "auto" and config.device == "cpu"):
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
