"""The training settings that follow from the robot, once its model has been examined."""

from rlpipe.config.schema import Config
from rlpipe.config.sizing import sized
from rlpipe.config.validate import updated
from rlpipe.scene.description import Description


def fitted(config: Config, description: Description, parent: Config | None = None) -> Config:
    """The config sized for its device and its robot. Its `symmetry` must be settled already.

    `parent` is the config of the policy that the run starts from.
    """
    feet = [len(agent.feet) for agent in description.agents]
    config = sized(config, description.steps_factor)
    can_tie = config.network.is_plain and (parent is None or parent.learning.ties_weights())
    return updated(config, config.learning.inferred(feet == [2], can_tie))
