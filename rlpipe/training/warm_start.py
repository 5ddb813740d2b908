"""`init_from`: a new run's first state, from another run's checkpoint."""

import logging
from typing import Any

import jax

from rlpipe.env.protocol import Spec
from rlpipe.errors import UserError
from rlpipe.evaluate.policies import load_learner
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.training.iteration import Trainer

log = logging.getLogger(__name__)


def warm_start(trainer: Trainer, fresh: Any, parent: Checkpoint, name: str) -> Any:
    """The algorithm's initial state, from a checkpoint of the run `name`. Logs changed inputs."""
    algorithm, inherited = load_learner(parent)
    old, new = algorithm.spec, trainer.env.spec
    if list(old.action_names) != list(new.action_names):
        raise UserError(
            f"init_from: that policy moves the joints {', '.join(old.action_names)}, and this one "
            f"moves {', '.join(new.action_names)}. Use the same robot, or set robot.joints."
        )
    state = trainer.hooks.warm_start(jax.device_get(fresh), algorithm, inherited)
    changes = _describe_inputs(old, new, algorithm.actor_group, trainer.algorithm.actor_group)
    log.info(f"Starting from step {parent.step:,} of {name}.{changes}")
    return state


def _describe_inputs(old: Spec, new: Spec, old_actor: str, new_actor: str) -> str:
    """A sentence on the inputs that were added, and one on those dropped, for each group."""
    text, reported = "", set[tuple[str, str]]()
    others = {group: (group, group) for group in new.groups if group not in (new_actor, "actor")}
    for role, groups in {"actor": (old_actor, new_actor), **others}.items():
        before, after = (
            {name: frames for name, _, frames in spec.groups.get(group, [])}
            for spec, group in zip((old, new), groups, strict=True)
        )
        for change, effect, more, fewer in (
            ("added", "with no influence yet", after, before),
            ("dropped", "as if at their mean", before, after),
        ):
            names = [
                f"{name} ({frames - fewer[name]} past frames)" if name in fewer else name
                for name, frames in more.items()
                if frames > fewer.get(name, 0) and (change, name) not in reported
            ]
            reported |= {(change, name) for name in names}
            if names:
                text += f" {role.capitalize()} inputs {change}, {effect}: {', '.join(names)}."
        text = text or " The actor's inputs are the same."
    return text
