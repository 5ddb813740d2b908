"""Choosing a run's physics engine, and building the model with collisions that suit it."""

from pathlib import Path

from rlpipe.config.schema import Config
from rlpipe.config.validate import updated
from rlpipe.physics.collisions import simplified_geoms
from rlpipe.physics.traits import ENGINES, HOST_ENGINE, choose_engine
from rlpipe.robots.description import Description
from rlpipe.robots.names import some
from rlpipe.runs import checkpoints
from rlpipe.scene import store
from rlpipe.scene.build import build_model


def with_engine(config: Config, model: Path, on_node: bool = False) -> tuple[Config, list[str]]:
    """The config with `physics.engine` resolved, and remarks on that choice for the user.

    A login node cannot tell whether an engine starts on the cluster's GPUs, so the job chooses
    again, with `on_node`.
    """
    wanted = config.physics.engine
    if config.task.make and wanted != "auto":  # it has its own physics; the key only configures JAX
        return config, []
    if config.task.make or wanted == HOST_ENGINE or (wanted == "auto" and config.device == "cpu"):
        return updated(config, {"physics.engine": HOST_ENGINE}), []
    here = on_node or config.launcher.kind == "local"
    compiled = store.load_spec(model).compile()
    engine, remarks = choose_engine(
        compiled, wanted, config.device, here, bool(config.task.cameras)
    )
    if not ENGINES[engine].skips_distant_pairs and (geoms := simplified_geoms(compiled)):
        listed = some(compiled.geom(geom).name for geom in geoms)
        remarks.append(f"With physics={engine}, inscribed capsules collide in place of {listed}.")
    if limits := ENGINES[engine].solver_limits(config.robot):
        listed = ", ".join(f"{option}={limit}" for option, limit in limits.items())
        remarks.append(
            f"With physics={engine} the solver is limited to {listed} "
            "(robot.solver_iterations, robot.line_search_iterations)."
        )
    provisional = wanted == "auto" and not here
    return updated(config, {"physics.engine": engine, "physics.provisional": provisional}), remarks


def build_for_engine(config: Config, folder: Path) -> Description:
    """Build the model, with the collisions that the robot's config, or else the task, asks for."""
    mode = config.robot.collisions or _collisions(config)
    policy = config.task.policy and checkpoints.find(config.task.policy, config.checkpoint.load)
    settings = updated(config, {"robot.collisions": mode}).environment
    description = build_model(settings, folder, config.export.motors)
    if policy:
        checkpoints.copy(policy.path, folder / store.POLICY)
        checkpoints.drop_site(folder / store.POLICY)
    return description


def _collisions(config: Config) -> str | None:
    """The collision mode that the task needs. None is the default: with legs, the whole body."""
    wanted, needed = config.robot.self_collisions, config.task.collisions
    if config.task.body == "legged":
        return "floor" if wanted is False else None
    if wanted or needed == "all":
        traits = ENGINES.get(config.physics.engine, ENGINES[HOST_ENGINE])
        return "all" if traits.skips_distant_pairs else needed and "floor"
    return needed
