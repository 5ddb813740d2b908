"""PPO as an `Algorithm`. The loss is in loss.py, and the epochs of an update in update.py."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from rlpipe.config.parts import LearnerSettings
from rlpipe.config.sizing import require_multiple
from rlpipe.env.protocol import Metrics, Observations, Spec, split_images
from rlpipe.env.terms import bind
from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm, network_groups
from rlpipe.learn.normalizer import emphasis_of
from rlpipe.learn.ppo import update
from rlpipe.learn.ppo.equivariance import Mirrors
from rlpipe.learn.ppo.loss import Objective
from rlpipe.learn.ppo.policy import Policy, make_networks
from rlpipe.learn.ppo.samples import Steps
from rlpipe.learn.ppo.update import Learner, Schedule
from rlpipe.learn.rollout import Rollout


class PPO(Algorithm):
    """PPO with a Gaussian policy and a separate critic, set by the sections `ppo` and `network`."""

    scheduled_lr: jax.Array | None = None

    def __init__(self, spec: Spec, config: LearnerSettings) -> None:
        super().__init__(spec)
        self.settings, self.network = config.ppo, config.network
        self.groups = network_groups(spec, self.network)
        self.actor_group, self.final_groups = self.groups["actor"], [self.groups["critic"]]
        if spec.images_of(self.groups["critic"]):
            raise UserError("network.critic_group: the critic takes no image. Set it to critic.")
        precision, images = config.precision, spec.images_of(self.actor_group)
        self.networks = make_networks(self.network, spec.action_size, precision, images)
        self.carry_size = self.networks.carry_size
        self.checks_every_carry = config.checks_every_carry
        losses = [bind(f"ppo.losses.{name}", term) for name, term in self.settings.losses.items()]
        self.objective = Objective(self.networks, self.settings, losses)
        named = {term.group for term in self.settings.losses.values()}
        self.loss_groups = [group for group in spec.groups if group in named]
        self.batch_steps = config.budget.batch_steps
        if self.networks.needs_sequences:
            kind = "a recurrent network" if self.carry_size else "an encoder"
            reason = f"{kind} learns from whole worlds, which must divide into"
            require_multiple(
                config.budget.worlds, self.settings.minibatches, f"{reason} ppo.minibatches"
            )
            if self.carry_size and self.settings.symmetry:
                raise UserError(
                    "ppo.symmetry needs network=mlp: a recurrent state cannot be mirrored."
                )
        # A policy that is loaded from a checkpoint only to act has no `spec.mirror`.
        if self.settings.ties_weights() and spec.mirror:
            if not self.network.is_plain:
                raise UserError(
                    "ppo.equivariant needs the actor and the critic of network=mlp. Set "
                    "ppo.equivariant=false."
                )
            self.objective = self.objective._replace(tied=self._mirror_maps())

    def init(self, key: jax.Array, obs: Observations) -> Learner:
        first = {role: obs[group] for role, group in self.groups.items()}
        first["actor"], _ = split_images(first["actor"], self.networks.images)
        learner = update.new_learner(jax.random.key_data(key), first, self.objective)
        normalizers = {
            role: learner.normalizers[role].replace(
                emphasis=emphasis_of(self.spec.vectors(group), self.network.emphasis)
            )
            for role, group in self.groups.items()
        }
        return learner.replace(normalizers=learner.normalizers | normalizers)

    def act(
        self, state: Learner, carry: jax.Array, obs: Observations, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, Any]:
        mean, carry = self.apply(state.policy, carry, obs[self.actor_group])
        action = mean + jnp.exp(state.policy.log_std) * jax.random.normal(key, mean.shape)
        return action, carry, {"mean": mean}

    def update(
        self, state: Learner, rollout: Rollout, key: jax.Array, schedule: Schedule
    ) -> tuple[Learner, Metrics]:
        steps, schedule = self.steps(rollout), self.with_lr(schedule)
        return update.update(state, steps, schedule, self.objective, self.mirrors())

    def with_lr(self, schedule: Schedule) -> Schedule:
        """`schedule`, with the learning rate from the config's `schedules` if there is one."""
        return schedule if self.scheduled_lr is None else schedule.replace(lr=self.scheduled_lr)

    def apply(
        self, policy: Policy, carry: jax.Array, obs: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        carry, mean = self.networks.act(policy, carry, obs)
        return mean, carry

    def policy(self, state: Learner) -> Policy:
        return state.policy if state.average is None else state.policy.replace(actor=state.average)

    def steps(self, rollout: Rollout) -> Steps:
        """Select from a rollout what PPO reads, with each network's observation group."""
        actor, critic = self.groups.values()
        return Steps(
            actor_obs=rollout.vectors[actor],
            frames={name: rollout.frames[name] for name in self.networks.images},
            critic_obs=rollout.vectors[critic],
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
        """The mirror maps for augmenting samples, or None if they are not augmented."""
        if not self.settings.symmetry or self.objective.tied:
            return None
        return self._mirror_maps(self.loss_groups)

    def _mirror_maps(self, loss_groups: Sequence[str] = ()) -> Mirrors:
        try:
            if self.spec.mirror is None:
                raise UserError("only tasks made of terms have mirror images")
            groups = self.groups | {"action": "action"} | {f"groups.{g}": g for g in loss_groups}
            return {role: self.spec.mirror(group) for role, group in groups.items()}
        except UserError as error:
            raise UserError(f"ppo.symmetry: {error}. Or set ppo.symmetry=false.") from None
