"""Defaults that have been retuned. A run that began with the former ones keeps them."""

from typing import Any

from rlpipe.config.overrides import key_of
from rlpipe.config.schema import Config
from rlpipe.config.validate import flatten, updated

# By run format: each key's default in that format, and its default today.
RETUNED: dict[int, dict[str, tuple[Any, Any]]] = {
    1: {
        "ppo.gae_lambda": (0.95, 0.85),
        "sizes.gpu.rollout_steps": (24, 8),
        "sizes.gpu.layers": ([512, 256, 128], [128, 128, 64]),
    }
}


def with_former_defaults(config: Config, overrides: list[str], version: int) -> Config:
    """What the same overrides composed in the release of that run format."""
    values, typed = flatten(config.to_dict()), set(map(key_of, overrides))
    retuned = {key: pair for key, pair in RETUNED[version].items() if key not in typed}
    return updated(config, {k: then for k, (then, now) in retuned.items() if values.get(k) == now})
