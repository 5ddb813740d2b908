"""Filling in all that a config leaves open, once its robot's model has been built."""

from pathlib import Path

from rlpipe.config.ramps import check_ramps
from rlpipe.config.recipes import conditions_of, with_cases
from rlpipe.config.schema import Config
from rlpipe.config.sizing import sized
from rlpipe.config.validate import updated, validate
from rlpipe.launch.symmetry import with_symmetry
from rlpipe.runs import checkpoints
from rlpipe.scene.description import Description


def resolve(config: Config, description: Description, model: Path) -> tuple[Config, list[str]]:
    """The config with its recipe's cases, symmetry, sizes and robot settled, and any remarks."""
    config = with_cases(config, conditions_of(config, description.body))
    check_ramps(config)
    config, remarks = with_symmetry(config, description, model)
    config = sized(config, description.steps_factor)
    config = updated(config, config.learning.inferred(_can_tie_weights(config)))
    return with_robot_values(config, description), remarks


def with_robot_values(config: Config, description: Description) -> Config:
    """The config with the robot's open keys set to what was inferred for them."""
    values = {
        f"robot.{name}": value
        for name, value in description.inferred.items()
        if getattr(config.robot, name) in (None, {})
    }
    return updated(config, values | {"inferred": [*config.inferred, *values]})


def _can_tie_weights(config: Config) -> bool:
    """Weights that come from another run are equivariant only if that run's were."""
    if not (config.network.is_plain and config.init_from and config.learning.follows_parent()):
        return config.network.is_plain
    parent = checkpoints.find(config.init_from, config.checkpoint.load, lambda _: None)
    return validate(parent.notes["config"]).learning.ties_weights()
