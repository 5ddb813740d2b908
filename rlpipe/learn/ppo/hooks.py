"""PPO's hooks for schedules, guards, warm starts and diagnostics."""

import copy
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.env.protocol import Input, Metrics
from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm
from rlpipe.learn.hooks import Defect, Hooks, hooks_of
from rlpipe.learn.ppo import carry as carry_check
from rlpipe.learn.ppo import statistics, update
from rlpipe.learn.ppo.algorithm import PPO
from rlpipe.learn.ppo.policy import Policy
from rlpipe.learn.ppo.update import Learner, Schedule
from rlpipe.learn.ppo.warm_start import warm_start
from rlpipe.learn.rollout import Rollout


class PpoHooks(Hooks):
    """The hooks of `PPO` and its subclasses."""

    algorithm: PPO
    watched: Sequence[str] = (
        "ppo/kl",
        "ppo/entropy",
        "policy/",
        "loss/value",
        "ppo/grad_norm",
        "ppo/lr",
    )
    instability_advice = "a lower `ppo.max_lr`"
    lr_key = "ppo.lr"

    def schedule(self, progress: float) -> Schedule:
        return Schedule(np.float32(self.algorithm.settings.lr), np.float32(max(0, 1 - progress)))

    def with_scheduled_values(self, step: jax.Array, values: Mapping[str, jax.Array]) -> PPO:
        def in_force(prefix: str) -> dict[str, jax.Array]:
            return {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}

        ppo = self.algorithm
        settings = ppo.objective.config.model_copy(update=in_force("ppo."))
        losses = [
            replace(term, config=term.config.model_copy(update=in_force(f"{term.key}.")))
            for term in ppo.objective.losses
        ]
        # The weights' moving average spans at most a tenth of the steps so far, to limit its lag.
        span = jnp.minimum((step + ppo.batch_steps) / 10, settings.ema_steps)
        rate = ppo.batch_steps / jnp.maximum(span, ppo.batch_steps)
        algorithm = copy.copy(ppo)
        algorithm.objective = ppo.objective._replace(config=settings, losses=losses, ema_rate=rate)
        algorithm.scheduled_lr = values.get(self.lr_key)
        return algorithm

    def guarded_update(self, *arguments: Any) -> tuple[Learner, Metrics]:
        """Run PPO's update, which checks each minibatch's losses and gradients itself."""
        return self.algorithm.update(*arguments)

    def checked_names(self, state: Learner) -> list[str]:
        return update.checked_names(state.params, self.algorithm.objective)

    def first_non_finite(
        self, state: Learner, rollout: Rollout, key: jax.Array, schedule: Schedule
    ) -> tuple[str, Callable[[], jax.Array]] | None:
        ppo = self.algorithm
        steps, schedule = ppo.steps(rollout), ppo.with_lr(schedule)
        return update.first_non_finite(state, steps, schedule, ppo.objective, ppo.mirrors())

    def rollout_metrics(self, state: Learner, rollout: Rollout) -> Metrics:
        steps = self.algorithm.steps(rollout)
        return statistics.obs_scales(self._critic_inputs, state.normalizers["critic"], steps)

    def statistics(self, before: Learner, after: Learner, rollout: Rollout) -> Metrics:
        networks, steps = self.algorithm.networks, self.algorithm.steps(rollout)
        return statistics.deep_statistics(networks, self._critic_inputs, before, after, steps)

    def find_defect(
        self, state: Learner, rollout: Rollout, row: dict[str, float], to_host: Callable[[Any], Any]
    ) -> Defect | None:
        ppo, limit = self.algorithm, carry_check.tolerance(self.algorithm.networks.precision)
        if not (ppo.carry_size and (ppo.checks_every_carry or row["guard/carry_error"] > limit)):
            return None
        pairs, done = to_host(self._recompute(state.policy, rollout))
        found = carry_check.first_mismatch(pairs, done, limit)
        return carry_check.as_defect(found, ppo.network.actor.target) if found else None

    def seen_obs(self, policy: Policy) -> tuple[np.ndarray, np.ndarray] | None:
        return policy.normalizer.moments() if self.algorithm.settings.normalize_obs else None

    def rolled_back(self, best: Learner, current: Learner, lr_factor: float) -> Learner:
        return best.replace(lr_cut=np.float32(current.lr_cut * lr_factor), key=current.key)

    def reconfigured(self, state: Learner, changed: Collection[str]) -> Learner:
        return state.replace(lr_gain=np.float32(1)) if "ppo.lr" in changed else state

    def warm_start(self, fresh: Learner, parent: Algorithm, inherited: Any) -> Learner:
        if not isinstance(parent, PPO):
            raise UserError(f"init_from: that run trained with {type(parent).__name__}, not PPO.")
        if self.algorithm.settings.ties_weights() and not parent.settings.ties_weights():
            raise UserError(
                "init_from: that run's networks are not equivariant, and cannot become so. Set "
                "ppo.equivariant=false."
            )
        return warm_start(self.algorithm, fresh, parent, inherited)

    @property
    def _critic_inputs(self) -> Sequence[Input]:
        return self.algorithm.spec.groups[self.algorithm.groups["critic"]]

    @functools.cached_property
    def _recompute(self) -> Any:
        def recompute(policy: Policy, rollout: Rollout) -> Any:
            ppo = self.algorithm
            steps, parts = ppo.steps(rollout), ppo.settings.minibatches
            return carry_check.recompute(ppo.networks, parts, policy, steps), steps.done

        return jax.jit(recompute)


hooks_of.register(PPO, PpoHooks)
