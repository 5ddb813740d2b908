"""The schema of SAC's settings, which are under `algorithm`."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

from rlpipe.config.sections.algorithms import AlgorithmConfig, horizon_warnings
from rlpipe.config.sections.base import Layers, Size


class SacSize(Size):
    """SAC's default sizes for one kind of device. `layers` are the actor's."""

    critic_layers: Layers
    batch_size: PositiveInt
    buffer_steps: PositiveInt

    def defaults(self) -> dict[str, Any]:
        own = {f"algorithm.{key}": getattr(self, key) for key in ("batch_size", "buffer_steps")}
        return super().defaults() | own | {"network.critic_layers": self.critic_layers}


class Sac(AlgorithmConfig):
    """The settings of algorithm=sac."""

    model_config = ConfigDict(extra="forbid")
    SIZED: ClassVar[tuple[str, ...]] = ("rollout_steps", "batch_size", "buffer_steps")
    SCHEDULABLE: ClassVar[tuple[str, ...]] = ("gamma", "lr", "tau", "target_std")
    sizes: dict[Literal["cpu", "gpu"], SacSize]
    batch_size: PositiveInt | None
    buffer_steps: Annotated[int, Field(gt=0, le=10**9)] | None
    replay_ratio: Annotated[int, Field(gt=0, le=1024)]
    gamma: Annotated[float, Field(ge=0, lt=1)]
    n_step: Annotated[int, Field(gt=0, le=32)]
    lr: PositiveFloat
    tau: Annotated[float, Field(gt=0, le=1)]
    actor_every: Annotated[int, Field(gt=0, le=8)]
    atoms: Annotated[int, Field(ge=3, le=1001)]
    init_alpha: PositiveFloat
    # No distribution on (-1, 1) has more entropy than a Gaussian with a std of 0.48.
    target_std: Annotated[float, Field(gt=0, le=0.45)]
    noise_correlation: Annotated[float, Field(ge=0, lt=1)]
    max_action: PositiveFloat

    def own_sizes(self) -> dict[Literal["cpu", "gpu"], SacSize]:
        return self.sizes

    def shrunk(self, worlds: int) -> dict[str, Any]:
        assert self.rollout_steps and self.batch_size and self.buffer_steps
        steps = worlds * self.rollout_steps
        return {
            "algorithm.batch_size": min(self.batch_size, math.ceil(steps / self.actor_every)),
            "algorithm.buffer_steps": min(self.buffer_steps, 16 * steps),
        }

    def updates(self, worlds: int) -> int:
        """The number of the critics' updates in an iteration: a multiple of `actor_every`."""
        assert self.rollout_steps and self.batch_size
        samples = self.replay_ratio * self.rollout_steps * worlds
        return samples // (self.batch_size * self.actor_every) * self.actor_every

    def size_problem(self, worlds: int) -> str | None:
        assert self.rollout_steps and self.batch_size and self.buffer_steps
        steps = worlds * self.rollout_steps
        if not self.updates(worlds):
            return (
                f"algorithm.batch_size={self.batch_size}: an iteration replays "
                f"{self.replay_ratio * steps} transitions, which is under {self.actor_every} "
                "batches (algorithm.actor_every). Lower it, or raise num_envs, "
                "algorithm.rollout_steps or algorithm.replay_ratio."
            )
        if self.buffer_steps < (least := 2 * steps + worlds * self.n_step):
            return (
                f"algorithm.buffer_steps={self.buffer_steps}: the replay buffer must hold two "
                f"rollouts of {worlds} environments. Set it to {least} or more."
            )
        return None

    def stored_steps(self) -> int:
        return self.buffer_steps or 0

    def follows_budget(self) -> bool:
        return False

    def warnings(self, episode_steps: int) -> list[str]:
        return horizon_warnings("algorithm.gamma", self.gamma, episode_steps)

    def schedulable(self) -> dict[str, Any]:
        return self.model_dump(mode="json", include=set(self.SCHEDULABLE))

    def summary(self) -> list[str]:
        return [
            f"SAC: {self.rollout_steps} steps a rollout, replayed {self.replay_ratio} times in "
            f"batches of {self.batch_size}, from a buffer of {self.buffer_steps:,} steps",
            f"With {self.n_step}-step returns, gamma {self.gamma:g}, lr {self.lr:g}",
        ]


def with_own_schema(algorithm: Any) -> Any:
    """Validate the section `algorithm` as SAC's, if it comes from conf/algorithm/sac.yaml."""
    is_sac = isinstance(algorithm, dict) and algorithm.get("name") == "sac" and "sizes" in algorithm
    return Sac.model_validate(algorithm) if is_sac else algorithm
