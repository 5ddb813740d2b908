"""A saved policy, or none, put to the test outside training: scored, filmed or steered."""

import functools
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlpipe.config.schema import Config
from rlpipe.diagnose.memory import require_room
from rlpipe.env.curricula import final_knobs
from rlpipe.ppo.policy import Policy
from rlpipe.ppo.rollout import Actors
from rlpipe.render.viewers import Live
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.training.arena import Context
from rlpipe.training.assemble import make_env
from rlpipe.training.compiling import options_for
from rlpipe.training.evaluation import Player, Result, evaluation_arena
from rlpipe.training.league import League
from rlpipe.training.snapshot import from_arrays, load_policy, load_rival


@dataclass(frozen=True)
class Exam:
    config: Config
    player: Player
    policy: Policy | None
    context: Context

    @classmethod
    def of(cls, config: Config, model: Path, checkpoint: Checkpoint | None, rival: Path) -> "Exam":
        env = make_env(config, model)
        require_room(env.scene.model, config.model_copy(update={"num_envs": config.eval.episodes}))
        networks, policy = load_policy(checkpoint, config, env) if checkpoint else (None, None)
        other = load_rival(rival, config, env)
        arena = evaluation_arena(config, env, other[0] if other else None)
        context = Context(final_knobs(config.task), League.of(other[1], 1) if other else None)
        return cls(
            config,
            Player(arena, networks, config.physics.engine, float(config.agent == "random")),
            policy,
            context,
        )

    def score(self, **knobs: Any) -> Result:
        context = self.context._replace(knobs={**self.context.knobs, **knobs})
        return self.player.evaluate(self.config.eval.episodes, self.policy, context)

    def against_league(self, checkpoint: Checkpoint) -> list[dict[str, Any]]:
        """The share of bouts won against each snapshot in the run's league, oldest first."""
        opponent = self.config.task.opponent
        if not (opponent and opponent.kind == "league" and self.policy):
            return []
        shapes = League.of(self.policy, opponent.league_size)
        league = from_arrays(shapes, checkpoint.arrays(), "experience.league.")
        env, networks = self.player.arena.env, self.player.networks
        player, results = (
            replace(self.player, arena=evaluation_arena(self.config, env, networks)),
            [],
        )
        for number in range(max(0, league.joined - league.slots), league.joined):
            context = self.context._replace(
                league=League.of(league.member(number % league.slots), 1)
            )
            scores = player.evaluate(self.config.eval.episodes, self.policy, context).scores
            results.append({"snapshot": number, "won": scores[f"ended_{opponent.win}"]})
        return results

    def film(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        steps = self.config.task.steps(self.config.render.seconds)
        return jax.device_get(self.player.play(1, steps, self.policy, self.context)[1])

    def live(self) -> Live:
        actors = jax.jit(lambda: self.player.start(1, self.context))()

        @functools.partial(jax.jit, compiler_options=options_for(self.config.physics.engine))
        def advance(actors: Actors, command: jax.Array, steering: bool) -> Any:
            state, commands, start = actors.worlds.state, {}, 0
            for name, value in sorted(state.commands.items()):
                commands[name] = jax.numpy.where(
                    steering, command[start : start + value.size], value
                )
                start += value.size
            actors = actors.replace(
                worlds=actors.worlds.replace(state=state.with_agent(commands=commands))
            )
            picture = self.player.picture(actors, self.context)
            return self.player.step(self.policy, self.context, actors)[0], picture

        def command() -> np.ndarray:
            commands = actors.worlds.state.commands
            return np.concatenate([[], *(commands[name][0] for name in sorted(commands))])

        def step(live: Live) -> Any:
            nonlocal actors
            actors, picture = advance(actors, live.command.astype(np.float32), live.steering)
            if not live.steering:
                live.command[:] = command()
            return jax.device_get(picture)

        return Live(self.player.arena.env.scene, self.config.task.markers, step, command())
