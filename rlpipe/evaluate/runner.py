"""A saved policy, or a dummy agent, outside training: scored, filmed or steered."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rlpipe.config.schema import Config
from rlpipe.diagnose.memory import require_room
from rlpipe.env.commands import STEERED
from rlpipe.env.league import League
from rlpipe.env.self_play import Rival, with_opponent
from rlpipe.env.task_env import TaskEnv
from rlpipe.evaluate.episodes import Picture, Player, Playing, Result, evaluation_env
from rlpipe.evaluate.policies import load_policy
from rlpipe.physics.compiling import options_for
from rlpipe.render.viewers import Live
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

    def score(self, **pinned: Any) -> Result:
        """With the config values under these keys overruled."""
        return self.player.evaluate(self.weights, pinned)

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
            scores = player.evaluate(self.weights, {}, league.member(number % league.slots)).scores
            results.append({"snapshot": number, "won": scores[f"ended_{opponent.win}"]})
        return results

    def film(self) -> Picture:
        """`render.seconds` of the first world."""
        steps = self.config.task.steps(self.config.render.seconds)
        return jax.device_get(self.player.play(steps, self.weights)[1])

    def live(self) -> Live:
        """The one world, for a viewer that can take over its commands."""
        env, options = self._env, options_for(self.config.physics.engine)
        playing = jax.jit(self.player.start)()
        sizes = {
            name: value.size for name, value in sorted(playing.env.worlds.state.commands.items())
        }

        @functools.partial(jax.jit, compiler_options=options)
        def advance(playing: Playing, command: jax.Array, steering: bool) -> Any:
            parts = zip(sizes, jnp.split(command, np.cumsum(list(sizes.values()))), strict=False)
            pinned = {f"task.commands.{name}.{STEERED}": (steering, part) for name, part in parts}
            state = playing.env.replace(shared=playing.env.shared.replace(pinned=pinned))
            after = self.player.step(self.weights, playing._replace(env=state))
            state = after.env.replace(shared=after.env.shared.replace(pinned={}))
            return after._replace(env=state), env.picture(playing.env)

        def command() -> np.ndarray:
            commands = playing.env.worlds.state.commands
            return np.concatenate([[], *(commands[name][0] for name in sorted(commands))])

        def step(live: Live) -> Any:
            nonlocal playing
            playing, picture = advance(playing, live.command.astype(np.float32), live.steering)
            if not live.steering:
                live.command[:] = command()
            return jax.device_get(picture)

        return Live(env.scene, self.config.task.markers, step, command())

    @property
    def _env(self) -> TaskEnv:
        env = self.player.env.unwrapped
        assert isinstance(env, TaskEnv)
        return env
