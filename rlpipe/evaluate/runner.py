"""A saved policy, or a dummy agent, outside training: scored, filmed or steered."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax

from rlpipe.config.schema import Config
from rlpipe.diagnose.memory import require_room
from rlpipe.env.self_play.league import League
from rlpipe.env.self_play.wrapper import Rival, with_opponent
from rlpipe.env.task.env import TaskEnv
from rlpipe.evaluate.episodes import Picture, Player, Result, Starts, evaluation_env
from rlpipe.evaluate.policies import load_policy
from rlpipe.evaluate.steering import make_live
from rlpipe.render.live import Live
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.scene.scene import open_scene
from rlpipe.trees import from_arrays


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
        """Without a checkpoint, `config.agent` says how it acts."""
        scene = open_scene(model, config)
        require_room(scene.model, config.model_copy(update={"num_envs": worlds}))
        env, engine = evaluation_env(config, model, rival, worlds), config.physics.engine
        if checkpoint is None:
            return cls(config, Player(env, None, engine, float(config.agent == "random")), None)
        policy = load_policy(checkpoint, config, env.spec)
        return cls(config, Player(env, policy.algorithm, engine), policy.weights)

    @property
    def starts(self) -> Starts:
        """Those of the config's seed."""
        return Starts(seed=self.config.seed)

    def score(self, **pinned: Any) -> Result:
        """With the config values under these keys overruled."""
        return self.player.evaluate(self.weights, self.starts, pinned)

    def against_league(self, checkpoint: Checkpoint) -> list[dict[str, Any]]:
        """The share of bouts won against each snapshot in the run's league, oldest first."""
        opponent, own = self.config.task.opponent, self.player.algorithm
        if not (opponent and opponent.kind == "league" and own):
            return []
        shapes = League.of(self.weights, opponent.league_size)
        league = from_arrays(shapes, checkpoint.arrays(), "experience.env.shared.extra.")
        rival = Rival(own.apply, own.actor_group, own.carry_size)
        player = replace(self.player, env=with_opponent(self._env, opponent, None, rival))
        results = []
        for number in range(max(0, league.joined - league.slots), league.joined):
            member = league.member(number % league.slots)
            scores = player.evaluate(self.weights, self.starts, {}, member).scores
            results.append({"snapshot": number, "won": scores[f"ended_{opponent.win}"]})
        return results

    def film(self) -> Picture:
        """`render.seconds` of the first world."""
        steps = self.config.task.steps(self.config.render.seconds)
        return jax.device_get(self.player.play(steps, self.weights, self.starts.key)[1])

    def live(self) -> Live:
        """The one world, for a viewer that can take over its commands."""
        return make_live(self.player, self._env, self.weights, self.starts)

    @property
    def _env(self) -> TaskEnv:
        env = self.player.env.unwrapped
        assert isinstance(env, TaskEnv)
        return env
