"""Filling in all that a config leaves open, once its robot's model has been built."""

from pathlib import Path

from rlpipe.config.ramps import check_ramps
from rlpipe.config.recipes import conditions_of, with_cases
from rlpipe.config.schema import Config
from rlpipe.config.sizing import sized
from rlpipe.config.validate import updated, validate
from rlpipe.prepare.engine import with_engine
from rlpipe.prepare.symmetry import recheck_symmetry, with_symmetry
from rlpipe.robots.description import Description
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder
from rlpipe.scene import store


def resolve(
    config: Config, description: Description, model: Path, trains: bool = True
) -> tuple[Config, list[str]]:
    """The config of a new run with every open value filled in, and remarks on those choices.

    Unless it `trains`, symmetry is not tested, and any number of environments is accepted.
    """
    config = with_cases(config, conditions_of(config, description.body))
    check_ramps(config)
    config, remarks = with_symmetry(config, description, model, trains)
    config = sized(config, description.steps_factor, trains)
    config = updated(config, config.learning.inferred(_can_tie_weights(config)))
    config, about_engine = with_engine(_with_robot_values(config, description), model)
    warnings = config.learning.warnings(config.task.steps(config.task.episode_s))
    return config, remarks + about_engine + warnings


def resolve_changes(config: Config, frozen: Config, folder: RunFolder) -> tuple[Config, list[str]]:
    """Like `resolve`, for a run that resumes with accepted changes to its stored config."""
    description = store.load_description(folder.active_model)
    if config.recipe.cases != frozen.recipe.cases:
        config = with_cases(config, conditions_of(config, description.body))
    config = _with_robot_values(config, description)
    check_ramps(config)
    return recheck_symmetry(config, frozen, folder)


def _with_robot_values(config: Config, description: Description) -> Config:
    """The config with the robot's open keys set to what was inferred for them."""
    values = {
        f"robot.{name}": value
        for name, value in description.inferred.items()
        if getattr(config.robot, name) in (None, {})
    }
    return updated(config, values | {"inferred": [*config.inferred, *values]})


def _can_tie_weights(config: Config) -> bool:
    """Whether the networks can be equivariant. A warm start's can only if its parent's were."""
    if not (config.network.is_plain and config.init_from and config.learning.follows_parent()):
        return config.network.is_plain
    parent = checkpoints.find(config.init_from, config.checkpoint.load, quiet=True)
    return validate(parent.notes["config"]).learning.ties_weights()
