"""A saved policy, or a dummy agent, outside training: scored, filmed or steered."""

from dataclasses import dataclass
from typing import Any

import jax

from rlpipe.env.training_env import Picture
from rlpipe.evaluate.episodes import Player, Result, Starts
from rlpipe.evaluate.steering import make_live
from rlpipe.render.live import Live


@dataclass(frozen=True)
class PolicyRunner:
    """A player, the weights that it plays with, and the starts of its episodes."""

    player: Player
    weights: Any
    starts: Starts

    def score(self, **pinned: Any) -> Result:
        """Evaluate the policy. `pinned` replaces config values, by their keys."""
        return self.player.evaluate(self.weights, self.starts, pinned)

    def film(self, steps: int) -> Picture:
        """The first world's poses and markers in each of `steps` control steps."""
        return jax.device_get(self.player.play(steps, self.weights, self.starts.key)[1])

    def live(self) -> Live:
        """A live simulation of one world, whose commands a viewer can take over."""
        return make_live(self.player, self.player.env.unwrapped, self.weights, self.starts)
