"""A saved policy, or a dummy agent, outside training: scored, filmed or steered."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax

from rlpipe.config.schema import Config
from rlpipe.diagnose.memory import require_room
from rlpipe.env.training_env import Picture
from rlpipe.evaluate.episodes import Player, Result, Starts, evaluation_env
from rlpipe.evaluate.opponents import load_league
from rlpipe.evaluate.policies import load_policy
from rlpipe.evaluate.steering import make_live
from rlpipe.render.live import Live
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.scene.scene import open_scene


@dataclass(frozen=True)
class PolicyRunner:
    """A player and the weights that it plays with."""

    config: Config
    player: Player
    weights: Any

    @classmethod
    def of(
        cls, config: Config, model: Path, checkpoint: Checkpoint | None, rival: Path, worlds: int
    ) -> "PolicyRunner":
        """Load a checkpoint's policy, or without one, the dummy that `config.agent` names."""
        scene = open_scene(model, config)
        require_room(scene.model, config.model_copy(update={"num_envs": worlds}), buffer_bytes=0)
        env, engine = evaluation_env(config, model, rival, worlds), config.physics.engine
        if checkpoint is None:
            return cls(config, Player(env, None, engine, float(config.agent == "random")), None)
        policy = load_policy(checkpoint, config, env.spec)
        return cls(config, Player(env, policy.algorithm, engine), policy.weights)

    @property
    def starts(self) -> Starts:
        """The episodes' random starts for the config's seed."""
        return Starts(seed=self.config.seed)

    def score(self, **pinned: Any) -> Result:
        """Evaluate the policy. `pinned` replaces config values, by their keys."""
        return self.player.evaluate(self.weights, self.starts, pinned)

    def against_league(self, checkpoint: Checkpoint) -> list[dict[str, Any]]:
        """The share of bouts won against each snapshot in the run's league, oldest first."""
        env, algorithm = self.player.env, self.player.algorithm
        if algorithm is None or not (
            league := load_league(env, algorithm, self.weights, checkpoint)
        ):
            return []
        player, results = replace(self.player, env=league.env), []
        for number, member in league.members.items():
            scores = player.evaluate(self.weights, self.starts, {}, member).scores
            results.append({"snapshot": number, "won": scores[league.win_score]})
        return results

    def film(self) -> Picture:
        """The first world's poses and markers for `render.seconds`."""
        steps = self.config.task.steps(self.config.render.seconds)
        return jax.device_get(self.player.play(steps, self.weights, self.starts.key)[1])

    def live(self) -> Live:
        """A live simulation of one world, whose commands a viewer can take over."""
        return make_live(self.player, self.player.env.unwrapped, self.weights, self.starts)
