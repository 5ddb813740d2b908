"""The training settings that follow from the robot, once its model has been examined."""

from rlpipe.config.schema import Config
from rlpipe.config.sizing import sized
from rlpipe.config.terms import EXTENDED, PRIVILEGED
from rlpipe.config.validate import updated
from rlpipe.scene.description import Description

MLP = "rlpipe.learn.networks.Mlp"
PER_JOINT = "rlpipe.env.actions.joint_"


def fitted(
    config: Config, description: Description, parent: Config | None = None
) -> tuple[Config, list[str]]:
    """The config sized for its device and its robot, and what the user should know of that.

    `parent` is the config of the policy that the run starts from.
    """
    feet = [len(agent.feet) for agent in description.agents]
    config = sized(config, description.steps_factor)
    config, remarks = _with_symmetry(config, description, feet)
    can_tie = config.network.is_plain and (parent is None or parent.learning.ties_weights())
    return updated(config, config.learning.inferred(feet == [2], can_tie)), remarks


def _with_symmetry(
    config: Config, description: Description, feet: list[int]
) -> tuple[Config, list[str]]:
    if config.learning.mirrors() is not None:
        return config, []
    key = f"{config.learning.KEY}.symmetry"
    if len(feet) != 1 or not feet[0]:
        return updated(config, {key: False}), []
    if obstacle := _no_mirror(config, description):
        remark = f"This robot learns without mirror images, so more slowly: {obstacle}."
    else:
        remark = (
            "This robot also learns from the mirror image of each step. If your rewards favour "
            f"one side, set {key}=false."
        )
    return updated(config, {key: not obstacle}), [remark]


def _no_mirror(config: Config, description: Description) -> str | None:
    if description.agents[0].mirror is None:
        return "its joints do not mirror each other in the default pose"
    if config.network.actor.target != MLP:
        return "its actor is not that of network=mlp"
    acts = list(config.task.actions.values())
    if acts[1:] or any(not t.target.startswith(PER_JOINT) or "joints" in t.params for t in acts):
        return "task.actions is not one of rlpipe's own terms, on all joints"
    read = {config.network.actor_group, config.network.critic_group}
    read |= {EXTENDED} if PRIVILEGED in read else set()
    for group, terms in config.task.observations.groups.items():
        for name, term in terms.items():
            if group in read and term.mirror is None:
                return f"task.observations.{group}.{name}.mirror is not set"
    return None
