"""SAC's hooks for schedules, guards and warm starts."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm
from rlpipe.learn.hooks import Hooks, hooks_of
from rlpipe.learn.sac.algorithm import SAC, Learner, Policy


class SacHooks(Hooks):
    """The hooks of `SAC` and its subclasses."""

    algorithm: SAC
    watched: Sequence[str] = ("sac/", "loss/", "policy/")
    instability_advice = "a lower `algorithm.lr`"

    def with_scheduled_values(self, step: jax.Array, values: Mapping[str, jax.Array]) -> SAC:
        algorithm = copy.copy(self.algorithm)
        in_force = {key.removeprefix("algorithm."): value for key, value in values.items()}
        algorithm.settings = algorithm.settings.model_copy(update=in_force)
        return algorithm

    def seen_obs(self, policy: Policy) -> tuple[np.ndarray, np.ndarray]:
        return policy.normalizer.moments()

    def rolled_back(self, best: Learner, current: Learner, lr_factor: float) -> Learner:
        return best.replace(lr_cut=np.float32(current.lr_cut * lr_factor))

    def warm_start(self, fresh: Learner, parent: Algorithm, inherited: Any) -> Learner:
        own = self.algorithm
        if not isinstance(parent, SAC):
            raise UserError(f"init_from: that run trained with {type(parent).__name__}, not SAC.")
        for role, group in own.groups.items():
            if list(parent.spec.groups[parent.groups[role]]) != list(own.spec.groups[group]):
                raise UserError(
                    f"init_from: that run's {role} has other observations, which SAC cannot carry "
                    "over. Use the same terms."
                )
        for key, theirs, ours in (
            ("algorithm.max_action or task.action_clip", parent.max_action, own.max_action),
            ("network.activation", parent.network.activation, own.network.activation),
            ("network.emphasis", parent.network.emphasis, own.network.emphasis),
        ):
            if theirs != ours:
                raise UserError(f"init_from: {key} was {theirs}, and is now {ours}. Keep it.")
        inherited = super().warm_start(fresh, parent, inherited)
        return inherited.replace(optimizers=fresh.optimizers, lr_cut=fresh.lr_cut)


hooks_of.register(SAC, SacHooks)
