"""Defaults that have been retuned or added. A run that began with the former ones keeps them."""

import functools
from typing import Any

from rlpipe.config.overrides import key_of
from rlpipe.config.schema import Config
from rlpipe.config.terms import EventTerm, ObservationTerm, Task, Term
from rlpipe.config.validate import ABSENT, updated

Change = tuple[Any, Any]  # a default then, and today


def _reward(target: str, weight: float, **params: float) -> Change:
    return ABSENT, {"_target_": f"rlpipe.{target}", "weight": weight, **params}


SCRIPTED_GAIT = ObservationTerm(_target_="rlpipe.tasks.scripted_gait.scripted_action").model_dump(
    mode="json", by_alias=True
)
STUMBLE = EventTerm.model_validate(
    dict(_target_="rlpipe.tasks.walking.stumble", mode="interval", every_s=4, speed=1.0, spin=2.0)
).model_dump(mode="json", by_alias=True)
# By run format, for walking. A list has one change for each kind of robot.
RETUNED: dict[int, dict[str, Change | list[Change]]] = {
    1: {
        "ppo.epochs": (4, 3),
        "ppo.minibatches": (8, 4),
        "ppo.gae_lambda": (0.95, 0.85),
        "ppo.entropy": (0.002, 0.0005),
        "ppo.std_lr_factor": (1, 3),
        "ppo.average_over": (1, 100),
        "ppo.refine_after": (None, 600),
        "ppo.caution": (0, 30),
        "ppo.caution_ramp": (3, None),
        "ppo.target_kl": (0.03, 0.04),
        "ppo.min_std": (0.02, None),
        "ppo.polish_after": (None, 1500),
        "ppo.equivariant": (False, None),
        "ppo.hint": (False, None),
        "network.emphasis": ({}, {"command": 3, "gait_phase": 3}),
        "sizes.cpu.total_steps": (1_500_000, 2_900_000),
        "sizes.cpu.rollout_steps": (24, 12),
        "sizes.gpu.rollout_steps": (24, 8),
        "sizes.gpu.layers": ([512, 256, 128], [128, 128, 64]),
        "robot.self_collisions": (False, True),
        "robot.gait_period": [(None, 0.44), (0.5, 0.4)],
        "robot.learns_to_drift": (True, False),
        "robot.leg_damping_s": (0.015, 0.045),
        "task.actuation.clamp": (False, True),
        "task.commands.velocity.standing": (ABSENT, 0.19),
        "task.commands.velocity.corners": (ABSENT, 0.4),
        "task.commands.velocity.swerves": (ABSENT, 0.67),
        "task.commands.velocity.stops": (ABSENT, 0.27),
        "task.commands.velocity.reversals": (ABSENT, 0.56),
        "task.commands.velocity.staggered": (False, True),
        "task.observations.actor.gait_phase.gate": (ABSENT, "command"),
        "task.observations.actor.gait_phase.gate_speed": (ABSENT, 0.15),
        "task.observations.hint": (ABSENT, {"gait": SCRIPTED_GAIT}),
        "task.events.stumble": (ABSENT, STUMBLE),
        "task.rewards.contact_timing.weight": (1, 1.5),
        "task.rewards.contact_timing.rests": (ABSENT, True),
        "task.rewards.foot_height.weight": (-1.5, -2),
        "task.rewards.foot_height.rests": (ABSENT, True),
        "task.rewards.foot_height.biped_factor": (ABSENT, 2),
        "task.rewards.foot_slip.weight": (-1, -1.5),
        "task.rewards.scuffing": _reward("tasks.walking.scuffing", -3, below=0.25, width=0.4),
        "task.rewards.alive.weight": (1.5, 5),
        "task.rewards.velocity.weight": (2, 4),
        "task.rewards.yaw_rate.weight": (1.6, 2),
        "task.rewards.tilt.weight": (-5, -25),
        "task.rewards.velocity_error": _reward("tasks.walking.velocity_error", -2),
        "task.rewards.yaw_error": _reward("tasks.walking.yaw_error", -0.5),
        "task.rewards.stand_still": _reward("tasks.walking.stand_still", -3),
        "task.rewards.joint_limits": _reward("env.rewards.joint_limits", -10),
        "task.rewards.fall": _reward("env.rewards.fall", -8),
        "task.rewards.idle_action": _reward("tasks.walking.idle_action", -3),
        "task.rewards.braking": _reward("tasks.walking.braking", -3),
        "task.rewards.leap": _reward("tasks.walking.leap", -5),
        "task.rewards.stride": _reward(
            "tasks.footfalls.stride_error", -2, fades_below=0.4, biped_factor=2
        ),
        "task.rewards.foot_heading": _reward("tasks.footfalls.foot_heading_error", -2),
    }
}
# Terms that walking has gained since, and that read its command.
FOLLOWERS = {
    "task.observations.hint.gait",
    *(f"task.rewards.{name}" for name in ("velocity_error", "yaw_error", "scuffing")),
    *(f"task.rewards.{name}" for name in ("stride", "foot_heading")),
}


def with_former_defaults(config: Config, overrides: list[str], version: int) -> Config:
    """What the same overrides composed in the release of that run format."""
    values, typed = config.to_dict(), set(map(key_of, overrides))
    terms = [*config.task.commands.values(), *config.task.rewards.values()]
    walks = any(term.target.startswith("rlpipe.tasks.walking.") for term in terms)

    def value_of(key: str) -> Any:
        return functools.reduce(lambda at, part: at.get(part, {}), key.split("."), values)

    shipped = {  # in other tasks, a value is their own
        key: then
        for key, changes in RETUNED[version].items()
        for then, now in (changes if isinstance(changes, list) else [changes])
        if key not in typed and (walks or key.startswith("robot.")) and value_of(key) == now
    }
    return updated(config, shipped)


def is_orphan(key: str, term: Term, task: Task) -> bool:
    """Whether a later release added this term, to a task that has dropped its command or pushes."""
    if not term.target.startswith("rlpipe.tasks."):
        return False
    if key == "task.events.stumble":
        return "push" not in task.events
    return key in FOLLOWERS and "velocity" not in task.commands


def is_later_default(key: str, value: Any) -> bool:
    """Whether a later release added this setting, so that a user's own term may not expect it."""
    return any(added.get(key) == (ABSENT, value) for added in RETUNED.values())
