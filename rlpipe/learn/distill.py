"""Distillation on the student's own rollouts (DAgger; Ross et al., 2011).

The student acts, and the teacher labels each state with its own action, computed from noise-free
observations where the task has them. The training state is PPO's, and its critic learns the
student's value, so that PPO's loss can take over: on a schedule, or in a run with `init_from`.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.parts import LearnerSettings
from rlpipe.config.sections.task import PRIVILEGED
from rlpipe.env.protocol import Input, Metrics, Observations, Spec
from rlpipe.errors import UserError
from rlpipe.learn.algorithm import Algorithm
from rlpipe.learn.hooks import Teacher, hooks_of
from rlpipe.learn.ppo import PPO, PpoHooks
from rlpipe.learn.ppo.equivariance import Mirrors
from rlpipe.learn.ppo.loss import Batch, imitation_loss
from rlpipe.learn.ppo.samples import Steps
from rlpipe.learn.ppo.update import Learner, Schedule
from rlpipe.learn.rollout import Rollout

TEACHER = "teacher's action"  # the labels' key in `Batch.groups`; no task can use this name


class Distill(PPO):
    """PPO with the weighted sum of an imitation loss and the surrogate. `teacher` is a folder."""

    def __init__(
        self,
        spec: Spec,
        config: LearnerSettings,
        teacher: str,
        lr: float,
        std: float,
        imitation: float = 1,
        surrogate: float = 0,
    ) -> None:
        if not all(isinstance(value, int | float) and value > 0 for value in (lr, std)):
            raise UserError("lr and std must be positive numbers.")
        if not all(
            isinstance(value, int | float) and value >= 0 for value in (imitation, surrogate)
        ):
            raise UserError("imitation and surrogate must be numbers, and not negative.")
        self.weights = {"algorithm.imitation": imitation, "algorithm.surrogate": surrogate}
        fixed = {"lr": float(lr), "schedule": "constant", "entropy": 0.0}
        fixed |= dict.fromkeys(("init_std", "min_std", "max_std"), float(std))
        super().__init__(spec, replace(config, ppo=config.ppo.model_copy(update=fixed)))
        self.objective = self.objective._replace(
            actor_loss=partial(_mixed_loss, imitation, surrogate)
        )
        self._label: Callable[[Observations], jax.Array] | None = None

    def set_teacher(self, teacher: Teacher) -> None:
        """Set the policy whose actions label the student's states."""
        own = teacher.algorithm
        if own.carry_size:
            raise UserError("algorithm.teacher is recurrent. Train a teacher with network=mlp.")
        if own.spec.images_of(own.actor_group):
            raise UserError("algorithm.teacher sees images. Train a teacher on true values.")
        if list(own.spec.action_names) != list(self.spec.action_names):
            raise UserError("algorithm.teacher moves other joints. Use the same robot and actions.")
        places = [_find_input(self.spec, term) for term in own.spec.groups[own.actor_group]]

        def label(obs: Observations) -> jax.Array:
            seen = jnp.concatenate([obs[group][:, columns] for group, columns in places], axis=1)
            action, _ = own.apply(teacher.weights, jnp.zeros((len(seen), 0)), seen)
            return jnp.clip(action, -teacher.action_clip, teacher.action_clip)

        self._label = label

    def steps(self, rollout: Rollout) -> Steps:
        assert self._label, "set_teacher has not been called"
        steps = super().steps(rollout)
        return steps.replace(
            groups=steps.groups | {TEACHER: jax.vmap(self._label)(rollout.vectors)}
        )

    def mirrors(self) -> Mirrors | None:
        maps = super().mirrors()
        return maps and {**maps, f"groups.{TEACHER}": maps["action"]}

    def update(
        self, state: Learner, rollout: Rollout, key: jax.Array, schedule: Schedule
    ) -> tuple[Learner, Metrics]:
        state, metrics = super().update(state, rollout, key, schedule)
        idle = ("ppo/entropy", "ppo/lr")
        return state, {name: value for name, value in metrics.items() if name not in idle}


def _mixed_loss(imitation: Any, surrogate: Any, batch: Batch, clipped: jax.Array) -> jax.Array:
    """The weighted sum of the imitation loss and PPO's `clipped` surrogate, for each sample."""
    return imitation * imitation_loss(batch, TEACHER) + surrogate * clipped


class DistillHooks(PpoHooks):
    """PPO's hooks, with a teacher, and with the std kept fixed through a warm start."""

    algorithm: Distill
    watched = ("loss/", "ppo/grad_norm")
    instability_advice = "a lower `algorithm.lr`"
    lr_key = "algorithm.lr"

    def set_teacher(self, teacher: Teacher) -> None:
        self.algorithm.set_teacher(teacher)

    def with_scheduled_values(self, step: jax.Array, values: Mapping[str, jax.Array]) -> PPO:
        algorithm = super().with_scheduled_values(step, values)
        imitation, surrogate = (values.get(*pair) for pair in self.algorithm.weights.items())
        algorithm.objective = algorithm.objective._replace(
            actor_loss=partial(_mixed_loss, imitation, surrogate)
        )
        return algorithm

    def warm_start(self, fresh: Learner, parent: Algorithm, inherited: object) -> Learner:
        state = super().warm_start(fresh, parent, inherited)
        return state.replace(params=state.params | {"log_std": fresh.params["log_std"]})


hooks_of.register(Distill, DistillHooks)


def _find_input(spec: Spec, wanted: Input) -> tuple[str, slice]:
    """The group and columns that hold one of the teacher's inputs, noise-free if possible."""
    for group in sorted(spec.groups, key=lambda group: group != PRIVILEGED):
        terms = spec.groups[group]
        ends = np.cumsum([size * frames for _, size, frames in terms]).tolist()
        for term, end in zip(terms, ends, strict=True):
            if term[:2] == wanted[:2] and term.frames >= wanted.frames:
                return group, slice(end - wanted.size * wanted.frames, end)
    past = f", with {wanted.frames} frames" if wanted.frames > 1 else ""
    raise UserError(
        f"algorithm.teacher sees '{wanted.name}' ({wanted.size} numbers{past}), which this task "
        "lacks. Use the teacher's terrain, or add the term to a group that the student does not "
        "read, such as task.observations.critic."
    )
