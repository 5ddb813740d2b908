"""`TrainingEnv`: all that training, evaluation and export know of an environment.

`TaskEnv` implements it for a task made of terms, and `Monitor` for any `Env` of a user's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax

from rlpipe.env.protocol import EnvState, Info, Metrics, Names, Snapshot, Spec
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.terms import Overrides
from rlpipe.errors import UserError, suggest
from rlpipe.scene.scene import Scene

Arrays = dict[str, jax.Array]


class Picture(NamedTuple):
    """What a video or a viewer shows of one world."""

    qpos: Any
    markers: dict[str, Any]
    images: dict[str, Any]  # of the cameras, as the policy sees them
    mocap: Any  # (mocap bodies, 7): their positions and orientations


class OpponentPolicy(NamedTuple):
    """A policy that an environment runs itself. Without `weights`, it gets the learner's."""

    act: Callable[[Any, jax.Array, jax.Array], tuple[jax.Array, jax.Array]]  # `Algorithm.apply`
    group: str
    carry_size: int
    weights: Any = None


class TrainingEnv:
    """An `Env` that fills in `info`, with optional services whose defaults do nothing.

    `step` reads only `obs`, `worlds` and `shared`, so a checkpoint holds only those.
    """

    num_envs: int
    spec: Spec
    names: Names
    episode_steps: int  # the time limit
    control_dt: float  # s
    scene: Scene | None = None  # the MuJoCo model, for videos and recordings
    task: BoundTask | None = None  # the terms, for an export that runs in plain MuJoCo
    # Descriptions of the fields of `shared` that can be reset singly after a change of config.
    shared_parts: Mapping[str, str] = {}
    has_outside_state = False  # whether some state is outside `worlds`, and so in no checkpoint
    needs_recording = False  # whether its evaluations are analysed step by step
    recording = False  # enables `snapshots`; set it on the unwrapped environment, before tracing

    @property
    def action_size(self) -> int:
        """The length of one world's action."""
        return self.spec.action_size

    @property
    def unwrapped(self) -> "TrainingEnv":
        """The environment inside all of rlpipe's wrappers."""
        return self

    def reset(self, key: jax.Array, pinned: Overrides | None = None) -> EnvState:
        """Start an episode in every world. `pinned` replaces values of terms, by config key."""
        raise NotImplementedError

    def step(self, state: EnvState, action: jax.Array) -> EnvState:
        """Apply actions of shape (num_envs, action_size), and reset the worlds that end."""
        raise NotImplementedError

    # For training.

    def observe(self, state: EnvState) -> EnvState:
        """Fill in `obs`, for a state that was saved without it."""
        return state

    def with_opponent(
        self, learner: OpponentPolicy | None, frozen: OpponentPolicy | None
    ) -> "TrainingEnv":
        """Wrap a two-agent environment so that it plays the second agent itself."""
        return self

    def with_initial_policy(self, state: EnvState, policy: Any) -> EnvState:
        """Put a policy's weights into a new state, if the environment runs a policy itself."""
        return state

    def after_rollout(
        self, state: EnvState, info: Info, policy: Any, steps: jax.Array, metrics: Metrics
    ) -> tuple[EnvState, Metrics]:
        """Update `shared`, and add to the metrics. `info` is [time, world]; `steps` is a float."""
        return state, metrics

    # For evaluation and viewers. Call these on the unwrapped environment.

    def snapshots(self, before: EnvState, after: EnvState) -> tuple[Snapshot, Snapshot]:
        """The arrays to record at the start of a step, and at its end before any reset."""
        return before.obs, after.final_obs

    def with_command(self, state: EnvState, name: str, value: Any) -> EnvState:
        """Hold a command at a value, (n,) or (worlds, n), and observe it. None releases it."""
        known = self.task.commands if self.task else ()
        raise UserError(f"The task has no command '{name}'. {suggest(name, known)}")

    def picture(self, state: EnvState) -> Picture | None:
        """The first world's `Picture`, or None if there is no scene to draw."""
        return None

    def sample_commands(self, state: EnvState, keys: jax.Array) -> Arrays:
        """The first commands of a new world, by name, with one row for each random key."""
        return {}

    # For guards and diagnostics.

    def trace(self, state: EnvState) -> Arrays:
        """The arrays to keep of each step, per world, as evidence for an incident."""
        return {}

    def element_names(self, quantity: str) -> Sequence[str]:
        """The names of a quantity's elements, if they have any."""
        return self.spec.action_names if quantity == "policy.action" else ()

    def fault_advice(self, quantity: str) -> str:
        """A sentence on what to try first when a quantity diverges, or an empty string."""
        return ""

    def fault_sources(
        self, state: EnvState, action: jax.Array, quantity: str, row: int, jit: Callable[..., Any]
    ) -> list[Callable[[], jax.Array]]:
        """Functions that recompute whatever may have made a quantity faulty in this step."""
        return []

    def term_values(
        self, before: EnvState, action: jax.Array, after: EnvState
    ) -> tuple[Arrays, Arrays]:
        """For `rlpipe check`: a step's terms by config key, and its bodies' depths under ground."""
        return {}, {}

    def index_errors(self, state: EnvState) -> dict[str, Any]:
        """For `rlpipe check`: `checkify`'s result for each of the user's terms, by config key."""
        return {}
