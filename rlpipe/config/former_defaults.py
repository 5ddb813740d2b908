"""Defaults that have been retuned or added. A run that began with the former ones keeps them."""

from typing import Any

from rlpipe.config.overrides import key_of
from rlpipe.config.schema import Config
from rlpipe.config.validate import validate

ABSENT = object()


def _reward(target: str, weight: float) -> tuple[Any, Any]:
    return ABSENT, {"_target_": f"rlpipe.{target}", "weight": weight}


# By run format: each key's default in that format, and its default today.
RETUNED: dict[int, dict[str, tuple[Any, Any]]] = {
    1: {
        "ppo.gae_lambda": (0.95, 0.85),
        "sizes.gpu.rollout_steps": (24, 8),
        "sizes.gpu.layers": ([512, 256, 128], [128, 128, 64]),
        "robot.self_collisions": (False, True),
        "task.actuation.clamp": (False, True),
        "task.commands.velocity.standing": (ABSENT, 0.1),
        "task.commands.velocity.corners": (ABSENT, 0.3),
        "task.observations.actor.gait_phase.gate": (ABSENT, "command"),
        "task.rewards.contact_timing.rests": (ABSENT, True),
        "task.rewards.foot_height.rests": (ABSENT, True),
        "task.rewards.stand_still": _reward("tasks.walking.stand_still", -0.3),
        "task.rewards.joint_limits": _reward("env.rewards.joint_limits", -10),
        "task.rewards.fall": _reward("env.rewards.fall", -2),
    }
}


def with_former_defaults(config: Config, overrides: list[str], version: int) -> Config:
    """What the same overrides composed in the release of that run format."""
    values, typed = config.to_dict(), set(map(key_of, overrides))
    for key, (then, now) in RETUNED[version].items():
        *parents, last = key.split(".")
        section = values
        for parent in parents:
            section = section.get(parent) or {}
        if section.get(last, ABSENT) == now and key not in typed:
            section[last] = then
            if then is ABSENT:
                del section[last]
    return validate(values)


def is_later_default(key: str, value: Any) -> bool:
    """Whether a later release added this setting, so that a user's own term may not expect it."""
    return any(added.get(key) == (ABSENT, value) for added in RETUNED.values())
