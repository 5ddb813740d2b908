"""Settling which engine a run uses on this machine."""

from pathlib import Path

from rlpipe.config.schema import Config
from rlpipe.config.validate import updated
from rlpipe.robots import store
from rlpipe.robots.support import choose_engine, solver_limits


def with_engine(config: Config, model: Path) -> tuple[Config, list[str]]:
    wanted = config.physics.engine
    if wanted == "native" or (wanted == "auto" and config.device == "cpu"):
        return updated(config, {"physics.engine": "native"}), []
    compiled = store.load_spec(model).compile()
    engine, remarks = choose_engine(compiled, wanted, config.device)
    config = updated(config, {"physics.engine": engine})
    if limits := solver_limits(config):
        listed = ", ".join(f"{option}={limit}" for option, limit in limits.items())
        remarks.append(
            f"With physics={engine} the solver is cut short, to {listed} "
            "(robot.solver_iterations, robot.line_search_iterations)."
        )
    return config, remarks
