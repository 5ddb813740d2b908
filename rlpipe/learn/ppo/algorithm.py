"""PPO as an `Algorithm`. The loss is in loss.py, and the epochs of an update in update.py."""

import copy
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.schema import Config
from rlpipe.config.sizing import require_multiple
from rlpipe.env.protocol import Metrics, Observations, Spec
from rlpipe.env.terms import bind
from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm, Defect, require_group
from rlpipe.learn.ppo import carry as carry_check
from rlpipe.learn.ppo import statistics, update
from rlpipe.learn.ppo.equivariance import Mirrors
from rlpipe.learn.ppo.loss import Objective
from rlpipe.learn.ppo.policy import Policy, make_networks
from rlpipe.learn.ppo.samples import Steps
from rlpipe.learn.ppo.update import Learner, Schedule
from rlpipe.learn.ppo.warm_start import warm_start
from rlpipe.learn.rollout import Rollout


class PPO(Algorithm):
    """A Gaussian policy with a critic. Its settings are `ppo` and `network` in the config."""

    watched: Sequence[str] = (
        "ppo/kl",
        "ppo/entropy",
        "policy/",
        "loss/value",
        "ppo/grad_norm",
        "ppo/lr",
    )
    calmer = "a lower `ppo.max_lr`"
    lr_key = "ppo.lr"
    scheduled_lr: jax.Array | None = None

    def __init__(self, spec: Spec, config: Config) -> None:
        super().__init__(spec)
        self.settings, self.network = config.ppo, config.network
        self.actor_group, critic = self.network.actor_group, self.network.critic_group
        # An environment need not have privileged observations.
        absent = critic == "critic" and critic not in spec.groups
        self.groups = {"actor": self.actor_group, "critic": self.actor_group if absent else critic}
        for role, group in self.groups.items():
            require_group(spec, group, f"network.{role}_group")
        self.final_groups = [self.groups["critic"]]
        self.networks = make_networks(self.network, spec.action_size, config.xla.matmul_precision)
        self.carry_size, self.checks_every_carry = self.networks.carry_size, config.debug.carry
        losses = [bind(f"ppo.losses.{name}", term) for name, term in self.settings.losses.items()]
        self.objective = Objective(self.networks, self.settings, losses)
        named = {term.group for term in self.settings.losses.values()}
        self.loss_groups = [group for group in spec.groups if group in named]
        self.batch_steps = config.batch_steps
        if self.carry_size:
            reason = "a recurrent network learns from whole worlds, which must divide into"
            require_multiple(config.worlds, self.settings.minibatches, f"{reason} ppo.minibatches")
            if self.settings.symmetry:
                raise UserError("ppo.symmetry needs network=mlp: a carry has no mirror image.")
        # A policy that is loaded only to act comes without the mirror of its inputs.
        if self.settings.ties_weights() and spec.mirror:
            if not self.network.is_plain:
                raise UserError(
                    "ppo.equivariant needs the actor and the critic of network=mlp. Set "
                    "ppo.equivariant=false."
                )
            self.objective = self.objective._replace(tied=self._mirror_maps())

    def init(self, key: jax.Array, obs: Observations) -> Learner:
        first = {role: obs[group] for role, group in self.groups.items()}
        learner = update.new_learner(jax.random.key_data(key), first, self.objective)
        normalizers = {
            role: learner.normalizers[role].replace(emphasis=self._emphasis(group))
            for role, group in self.groups.items()
        }
        return learner.replace(normalizers=learner.normalizers | normalizers)

    def _emphasis(self, group: str) -> tuple[float, ...]:
        terms, factors = self.spec.groups[group], self.network.emphasis
        spread = [factors.get(name, 1) for name, size, n in terms for _ in range(size * n)]
        return tuple(spread) if set(spread) != {1} else ()

    def act(
        self, state: Learner, carry: jax.Array, obs: Observations, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        mean, carry = self.apply(state.policy, carry, obs[self.actor_group])
        action = mean + jnp.exp(state.policy.log_std) * jax.random.normal(key, mean.shape)
        return action, carry, {"mean": mean}

    def update(
        self, state: Learner, rollout: Rollout, key: jax.Array, schedule: Schedule
    ) -> tuple[Learner, Metrics]:
        steps, schedule = self.steps(rollout), self._with_lr(schedule)
        return update.update(state, steps, schedule, self.objective, self.mirrors())

    def scheduled(self, step: jax.Array, values: Mapping[str, jax.Array]) -> Self:
        def in_force(prefix: str) -> dict[str, jax.Array]:
            return {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)}

        settings = self.objective.config.model_copy(update=in_force("ppo."))
        losses = [
            replace(term, config=term.config.model_copy(update=in_force(f"{term.key}.")))
            for term in self.objective.losses
        ]
        # The average spans a tenth of the steps so far at most, so that it does not lag.
        span = jnp.minimum((step + self.batch_steps) / 10, settings.ema_steps)
        rate = self.batch_steps / jnp.maximum(span, self.batch_steps)
        algorithm = copy.copy(self)
        algorithm.objective = self.objective._replace(config=settings, losses=losses, ema_rate=rate)
        algorithm.scheduled_lr = values.get(self.lr_key)
        return algorithm

    def _with_lr(self, schedule: Schedule) -> Schedule:
        return schedule if self.scheduled_lr is None else schedule.replace(lr=self.scheduled_lr)

    def apply(
        self, policy: Policy, carry: jax.Array, obs: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        carry, mean = self.networks.act(policy, carry, obs)
        return mean, carry

    def policy(self, state: Learner) -> Policy:
        return state.policy if state.average is None else state.policy.replace(actor=state.average)

    def schedule(self, progress: float) -> Schedule:
        return Schedule(np.float32(self.settings.lr), np.float32(max(0, 1 - progress)))

    def steps(self, rollout: Rollout) -> Steps:
        """The rollout, with the observations that each network reads."""
        actor, critic = self.groups.values()
        return Steps(
            actor_obs=rollout.obs[actor],
            critic_obs=rollout.obs[critic],
            final_critic_obs=rollout.final_obs[critic],
            carry=rollout.carry,
            mean=rollout.extras["mean"],
            action=rollout.action,
            reward=rollout.reward,
            terminated=rollout.terminated,
            done=rollout.done,
            valid=rollout.valid,
            groups={group: rollout.obs[group] for group in self.loss_groups},
        )

    def mirrors(self) -> Mirrors | None:
        """Where samples are mirrored, how each network's input and the action mirror."""
        if not self.settings.symmetry or self.objective.tied:
            return None
        return self._mirror_maps(self.loss_groups)

    def _mirror_maps(self, further: Sequence[str] = ()) -> Mirrors:
        try:
            if self.spec.mirror is None:
                raise UserError("only tasks made of terms have mirror images")
            groups = self.groups | {"action": "action"} | {f"groups.{g}": g for g in further}
            return {role: self.spec.mirror(group) for role, group in groups.items()}
        except UserError as error:
            raise UserError(f"ppo.symmetry: {error}. Or set ppo.symmetry=false.") from None

    def guarded_update(self, *arguments: Any) -> tuple[Learner, Metrics]:
        """It checks each minibatch's losses and gradients itself."""
        return self.update(*arguments)

    def checked_names(self, state: Learner) -> list[str]:
        return update.checked_names(state.params, self.objective)

    def first_bad(
        self, state: Learner, rollout: Rollout, key: jax.Array, schedule: Schedule
    ) -> tuple[str, Callable[[], jax.Array]] | None:
        steps, schedule = self.steps(rollout), self._with_lr(schedule)
        return update.first_bad(state, steps, schedule, self.objective, self.mirrors())

    def rollout_metrics(self, state: Learner, rollout: Rollout) -> Metrics:
        inputs = self.spec.groups[self.groups["critic"]]
        return statistics.obs_scales(inputs, state.normalizers["critic"], self.steps(rollout))

    def statistics(self, before: Learner, after: Learner, rollout: Rollout) -> Metrics:
        inputs = self.spec.groups[self.groups["critic"]]
        return statistics.deep_statistics(self.networks, inputs, before, after, self.steps(rollout))

    def defect(
        self, state: Learner, rollout: Rollout, row: dict[str, float], to_host: Callable[[Any], Any]
    ) -> Defect | None:
        limit = carry_check.tolerance(self.networks.precision)
        if not (self.carry_size and (self.checks_every_carry or row["guard/carry_error"] > limit)):
            return None
        pairs, done = to_host(self._recompute(state.policy, rollout))
        found = carry_check.first_mismatch(pairs, done, limit)
        return carry_check.as_defect(found, self.network.actor.target) if found else None

    def typical_obs(self, policy: Policy) -> tuple[np.ndarray, np.ndarray]:
        normalizer = jax.device_get(policy.normalizer)
        return normalizer.origin + normalizer.mean, np.sqrt(normalizer.var)

    def rolled_back(self, best: Learner, current: Learner, lr_factor: float) -> Learner:
        return best.replace(lr_cut=np.float32(current.lr_cut * lr_factor), key=current.key)

    def reconfigured(self, state: Learner, changed: Collection[str]) -> Learner:
        return state.replace(lr_gain=np.float32(1)) if "ppo.lr" in changed else state

    def warm_start(self, fresh: Learner, parent: Algorithm, inherited: Any) -> Learner:
        if not isinstance(parent, PPO):
            raise UserError(f"init_from: that run's {type(parent).__name__} is no kind of PPO.")
        if self.settings.ties_weights() and not parent.settings.ties_weights():
            raise UserError(
                "init_from: that run's networks are not equivariant, and cannot become so. Set "
                "ppo.equivariant=false."
            )
        return warm_start(self, fresh, parent, inherited)

    @functools.cached_property
    def _recompute(self) -> Any:
        def recompute(policy: Policy, rollout: Rollout) -> Any:
            steps, parts = self.steps(rollout), self.settings.minibatches
            return carry_check.recompute(self.networks, parts, policy, steps), steps.done

        return jax.jit(recompute)
