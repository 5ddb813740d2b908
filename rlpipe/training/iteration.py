"""The training state, and an iteration as two pure functions of it: `collect` and `learn`."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rlpipe.config.parts import Budget
from rlpipe.config.sections.schedules import Schedule, values_at
from rlpipe.env import keys
from rlpipe.env.protocol import EnvState, Metrics, split_images
from rlpipe.env.terms import blaming
from rlpipe.env.training_env import TrainingEnv
from rlpipe.errors import UserError
from rlpipe.learn import counter
from rlpipe.learn.algorithm import Algorithm
from rlpipe.learn.frames import FrameBuffer, Frames
from rlpipe.learn.hooks import Hooks, hooks_of
from rlpipe.learn.rollout import Rollout
from rlpipe.training.schedule import Extension, progress_at
from rlpipe.training.statistics import summarize


class Experience(struct.PyTreeNode):
    """The part of training that a rollout changes."""

    env: EnvState  # only what the next step reads
    carry: jax.Array
    key: jax.Array
    steps: jax.Array  # environment steps so far, as a `counter`
    buffer: Any  # the algorithm's replay buffer, or None


class TrainState(struct.PyTreeNode):
    """Everything that a checkpoint holds, apart from the host's notes."""

    learner: Any  # the algorithm's state
    experience: Experience

    @property
    def without_buffer(self) -> "TrainState":
        """The state without its replay buffer."""
        return self.replace(experience=self.experience.replace(buffer=None))


def repeat(step: Callable[[Any], tuple[Any, Any]], start: Any, times: int) -> tuple[Any, Any]:
    """Apply `step` a number of `times`, and stack its outputs along a new first axis."""
    return jax.lax.scan(lambda carry, _: step(carry), start, length=times)


def without_results(state: EnvState) -> EnvState:
    """Drop a step's results from a state, keeping what the next step reads."""
    results = ("final_obs", "reward", "terminated", "truncated", "metrics", "info")
    return state.replace(**dict.fromkeys(results))


@dataclass(frozen=True, eq=False)
class Trainer:
    """The pure functions of training, for one environment and one algorithm."""

    env: TrainingEnv
    algorithm: Algorithm
    budget: Budget
    seed: int
    engine: str  # its name, which decides the compiler's options
    action_clip: float
    task_schedules: Mapping[str, Schedule]  # the environment applies these
    learning_schedules: Mapping[str, Schedule]

    @functools.cached_property
    def hooks(self) -> Hooks:
        """The algorithm's hooks for schedules, guards and diagnostics."""
        return hooks_of(self.algorithm)

    def start(self, key: jax.Array) -> TrainState:
        """The state at step 0."""
        world_key, learner_key, noise_key = keys.states(key, 3)
        state = self.env.reset(world_key)
        with blaming("algorithm: init"):
            learner = self.algorithm.init(keys.to_key(learner_key), state.obs)
        learner = jax.tree.map(jnp.asarray, learner)
        state = self.env.with_initial_policy(state, self.algorithm.policy(learner))
        width = self.algorithm.carry_size + self.algorithm.exploration_size
        carry = jnp.zeros((self.env.num_envs, width))
        with blaming("algorithm: init_buffer"):
            buffer = self.algorithm.init_buffer(state.obs)
            if any(leaf.shape[:1] != (len(carry),) for leaf in jax.tree.leaves(buffer)):
                raise UserError(f"the first axis of every array must be the {len(carry)} worlds.")
        steps = jnp.zeros(2, jnp.uint32)
        experience = Experience(without_results(state), carry, noise_key, steps, buffer)
        return TrainState(learner, experience)

    def act(self, learner: Any, experience: Experience) -> tuple[Experience, Rollout]:
        """Act and step once in all worlds. Returns the new experience and the transition.

        The transition's `frames` are plain images [world, pixel].
        """
        (key, (noise_key,)), before = keys.split(experience.key, 1), experience.env
        with blaming("algorithm: act"):
            action, carry, extras = self.algorithm.act(
                learner, experience.carry, before.obs, noise_key
            )
            if action.shape != (wanted := (self.env.num_envs, self.env.action_size)):
                raise UserError(f"its action has the shape {action.shape}, not {wanted}.")
        state, kept = self.env.step(before, action), self.algorithm.final_groups
        spec = self.env.spec
        parts = {
            group: split_images(obs, spec.images_of(group)) for group, obs in before.obs.items()
        }
        step = Rollout(
            vectors={group: vector for group, (vector, _) in parts.items()},
            frames={
                name: cast(Frames, it)
                for _, images in parts.values()
                for name, it in images.items()
            },
            images_of=tuple((group, name) for group, (_, own) in parts.items() for name in own),
            carry=experience.carry,
            action=action,
            extras=extras,
            reward=state.reward,
            terminated=state.terminated,
            truncated=state.truncated,
            final_obs={g: obs for g, obs in state.final_obs.items() if kept is None or g in kept},
            metrics=state.metrics,
            info=state.info,
            trace=self.env.trace(before),
        )
        carry = jnp.where(state.done[:, None], 0, carry)
        return experience.replace(env=without_results(state), carry=carry, key=key), step

    def collect(
        self, learner: Any, experience: Experience, repeat: Callable[..., Any] = repeat
    ) -> tuple[Experience, Rollout, Metrics]:
        """Collect a rollout. Returns the new experience, the rollout and its metrics."""
        length = self.budget.rollout_steps

        def step(carried: tuple[Experience, dict[str, FrameBuffer]]) -> tuple[Any, Rollout]:
            (after, taken), stores, shown = self.act(learner, carried[0]), {}, {}
            for name, store in carried[1].items():
                stores[name], shown[name] = store.add(cast(jax.Array, taken.frames[name]))
            return (after, stores), taken.replace(frames=shown)

        images = self.env.spec.images.items()
        stores = {name: FrameBuffer.empty(it, length, self.env.num_envs) for name, it in images}
        buffer, experience = experience.buffer, experience.replace(buffer=None)
        (experience, stores), rollout = repeat(step, (experience, stores), length)
        frames = {name: Frames(it.images, rollout.frames[name]) for name, it in stores.items()}
        experience = experience.replace(buffer=buffer)
        experience, rollout = self.replay(experience, rollout.replace(frames=frames))
        steps = counter.add(experience.steps, self.budget.batch_steps)
        metrics = summarize(self.env, rollout, self.action_clip)
        metrics |= self.hooks.rollout_metrics(learner, rollout)
        policy = self.algorithm.policy(learner)
        state, metrics = self.env.after_rollout(
            experience.env, rollout.info, policy, counter.to_float(steps), metrics
        )
        return experience.replace(env=state, steps=steps), rollout, metrics

    def replay(self, experience: Experience, rollout: Rollout) -> tuple[Experience, Rollout]:
        """Add a rollout to the replay buffer, and put the drawn samples in `rollout.replayed`."""
        key = jax.random.fold_in(keys.to_key(experience.key), 1)
        with blaming("algorithm: replay"):
            buffer, replayed = self.algorithm.replay(experience.buffer, rollout, key)
        return experience.replace(buffer=buffer), rollout.replace(replayed=replayed)

    def learn(self, learner: Any, rollout: Rollout, schedule: Any) -> tuple[Any, Metrics]:
        """Run one guarded update. `schedule` is a result of `Trainer.schedule`."""
        hooks, *inputs = self.update_inputs(schedule)
        return hooks.guarded_update(learner, rollout, *inputs)

    def schedule(self, step: int, extension: Extension | None = None) -> Any:
        """The host's inputs to the update that begins at a step.

        They are the seed and iteration, the algorithm's `schedule`, the step, and the scheduled
        values by config key.
        """
        budget = self.budget
        counts = np.array([self.seed, step // budget.batch_steps % 2**32], np.uint32)
        own = self.hooks.schedule(progress_at(step, budget.total_steps, extension))
        return counts, own, np.float32(step), values_at(self.learning_schedules, step)

    def update_inputs(self, schedule: Any) -> tuple[Hooks, jax.Array, Any]:
        """Unpack `schedule` into the algorithm's hooks, a random key and its own `schedule`."""
        counts, own, step, values = schedule
        key = jax.random.fold_in(keys.to_key(counts), 1)
        return hooks_of(self.hooks.with_scheduled_values(step, values)), key, own
