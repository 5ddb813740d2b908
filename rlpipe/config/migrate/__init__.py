"""Migrating stored configs of earlier formats, so that they keep their meaning.

Every config that is read from a run, a checkpoint or a study passes through `migrate_config`. To
add a key, give it its default in conf/, and list here the value that stored runs ran with.
"""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, Final

from rlpipe.config.migrate.commands import convert_shares
from rlpipe.config.migrate.recipes import convert_recipe
from rlpipe.errors import UserError

FORMAT: Final = 3  # of a config, and of the run folder that holds it
UNMARKED = 1  # configs of formats 1 and 2 do not state theirs, and take the same steps
Values = dict[str, Any]

# The keys that each format added, with the value that a config of an earlier format ran with.
# `*` stands for any name, and `TARGET:NAME` for an argument of each term with that `_target_`.
ADDED: dict[int, Values] = {
    2: {
        "name": None,
        "notes": None,
        "tags": {},
        "algorithm": {"_target_": "rlpipe.learn.ppo.PPO", "name": "ppo"},
        "search": {
            **{"kind": "grid", "trials": 40, "metric": "eval/return", "direction": "maximize"},
            **{"seeds": 1, "checks": 10, "sampler": "tpe", "sampler_args": {}},
            **{"pruner": "halving", "pruner_args": {}, "seed": 0},
        },
        "eval.background": None,
        "eval.record": False,
        "guards.check_robot": True,
        "guards.value_runaway": 1000,
        "launcher.gres": None,
        "launcher.sbatch": {},
        "network.actor_group": "actor",
        "network.critic": {"_target_": "rlpipe.learn.networks.mlp_critic"},
        "network.critic_group": "critic",
        "network.emphasis": {},
        "physics.provisional": False,
        "ppo.average_over": 1,
        "ppo.caution": 0,
        "ppo.caution_ramp": 3,
        "ppo.equivariant": False,
        "ppo.hint": False,
        "ppo.hint_for": 150,
        "ppo.hint_weight": 1.5,
        "ppo.losses": {},
        "ppo.max_lr_factor": 3,
        "ppo.normalize_steps": None,
        "ppo.polish_after": None,
        "ppo.refine_after": None,
        "ppo.refine_factor": 2,
        "ppo.std_lr_factor": 1,
        "robot.biped_steps_factor": 4,
        "robot.effort_limit": None,
        "robot.foot_solref": None,
        "robot.forward": None,
        "robot.joint_range": {},
        "robot.learns_to_drift": True,
        "robot.leg_damping_s": 0.015,
        "robot.self_collisions": False,
        "robot.solver_limits": {"usual": [20, 8], "mjx": [3, 2]},
        "robot.up": None,
        "sizes.*.rollout_steps": 24,
        "task.actions": {},
        "task.actuation.clamp": False,
        "task.clip": None,
        "task.clip_fps": None,
        "task.collisions": None,
        "task.contacts": {},
        "task.env": None,
        "task.grasps": None,
        "task.make": None,
        "task.scene": {},
        "task.table": False,
        "task.whole_body": False,
        "task.withheld": [],
        "tracking.sinks": ["mlflow"],
    },
    3: {
        "sizes_for": None,
        "compare": {"metric": "auto", "direction": "auto", "curves": [], "against": "steps"},
        "export": {"motors": None},
        "physics.deterministic": False,
        "robot.damping": None,
        "robot.biped_damping_s": 0,
        "robot.full_torque_at": 0.3,
        "robot.biped_full_torque_at": 0.6,
        "robot.gait_period_1m": 0.5 / 0.28 ** (1 / 3),
        "robot.biped_gait_period_1m": 0.5 / 0.28 ** (1 / 3),
        "robot.slip_scale": None,
        "robot.gait": "trot",
        "task.policy": None,
        "network.activation": "elu",
        "network.init": "lecun",
        "ppo.value_clip": None,
        "ppo.grad_clip": "separate",
        "ppo.normalize_advantages": "batch",
        "ppo.normalize_values": False,
        "ppo.normalize_obs": True,
        "schedules": {},
        "task.min_reward": None,
        "task.cameras": {},
        "identify": {
            **{"log": None, "joints": None, "export": None, "held_out": 0.25, "check_gains": True},
            **{"seconds": 20, "rate_hz": 200, "frequency_hz": [0.2, 8], "amplitude": 0.3},
            "max_speed": 4,
        },
        "robot.frictionloss": None,
        "robot.latency": None,
        "robot.randomization": {},
        "network.encoder": {"_target_": "rlpipe.learn.encoders.Conv"},
        "terrain.tiles": [],
        "terrain.solid": False,
        "terrain.rise": None,
        "terrain.tread": 0.4,
        "terrain.path": None,
        "terrain.height_m": 0.5,
        "terrain.scale": 1.0,
        "terrain.up": None,
        "terrain.max_faces": 2000,
        "rlpipe.learn.distill.Distill:imitation": 1,
        "rlpipe.learn.distill.Distill:surrogate": 0,
        "rlpipe.tasks.rough.place:scatter": 0,
        "rlpipe.tasks.rough.place:least_way": 0,
        "rlpipe.env.events.randomize:names": None,
        "rlpipe.env.playground.make:randomize": False,
        "rlpipe.env.playback.ClipCommand:switches": 0,
    },
}
# The keys whose default each format changed, with their former defaults. A stored config states
# these itself; they are listed so that the command that began a run still finds it.
RETUNED: dict[int, dict[str, list[Any]]] = {
    3: {
        "robot.collisions": ["feet", "floor", "all"],
        "ppo.normalize_steps": [100_000],
        "robot.cone": ["pyramidal"],
        "robot.damping": ["model"],
        "rlpipe.tasks.lift.goal_in_air:height": [[0.05, 0.3]],
        "robot.self_collisions": [False, True],
        "task.collisions": ["floor", "all"],
    }
}
# The keys and sections that format 3 rewrote, whatever their values were: for every run, for
# walking runs, and for runs whose robot is one of `PRESETS`, which had settings of their own.
REWRITTEN = ("schedules", "recipe.cases", "ppo.ema_steps", "terrain.tiles")
OF_WALKING = (
    *("ppo", "network.emphasis", "task.commands", "task.observations", "task.rewards"),
    *("task.events", "task.withheld"),
)
OF_PRESETS = (
    *("robot.kp", "robot.kd", "robot.action_scale", "robot.gait_period", "robot.swing_height"),
    "robot.leg_damping_s",
)
PRESETS = ("g1", "go1", "humanoid", "quadruped")
# The metrics of built-in tasks that rank runs, in order of preference.
SCORES = {
    **dict.fromkeys(("getup.success", "imitation.success", "lift.success"), "maximize"),
    **dict.fromkeys(("push.success", "cartpole.balanced"), "maximize"),
    **dict.fromkeys(("walking.velocity_error", "walking.yaw_error"), "minimize"),
    **dict.fromkeys(("reach.final_distance", "reach.distance", "imitation.body_error"), "minimize"),
    **dict.fromkeys(("getup.stands", "lift.grasped"), "maximize"),
    "objects.goal_distance": "minimize",
}
# For a metric that identifies a built-in task: the module of its tests, and their episode counts.
TESTS = {
    "walking.velocity_error": ("walking.tests", {"walk": 16, "swerve": 32, "stand": 8}),
    "getup.success": ("getup.tests", {"getup": 100}),
    "imitation.success": ("imitation.tests", {"imitate": 32}),
    "lift.success": ("objects.tests", {"lift": 100}),
    "push.success": ("objects.tests", {"push": 100}),
}
ROUGH_TILES: list[tuple[str, str, Values]] = [
    *(("hill", "slope", {"up": False}), ("bumps", "bumps", {})),
    *(("stairs_up", "stairs", {"up": True}), ("blocks", "boxes", {})),
    *(("hollow", "slope", {"up": True}), ("stairs_down", "stairs", {"up": False})),
]


def migrate_config(stored: Mapping[str, Any]) -> Values:
    """A stored config's plain values in the current format. The schema still has to check them."""
    version = stored.get("format", UNMARKED)
    if not isinstance(version, int) or version == FORMAT:
        return dict(stored)
    if version > FORMAT:
        raise UserError("This config was written by a newer rlpipe. Upgrade to open it.")
    values = copy.deepcopy(dict(stored))
    for key, value in _since(ADDED, version):
        for _, section, name in _places(values, key):
            section.setdefault(name, copy.deepcopy(value))
    if version < 3:
        _rename_networks(values)
        _drop_skipped_terms(values)
        _drop_unused_gate(values)
        _mark_optional_arguments(values)
        _add_scores(values)
        _add_tests(values)
        _list_tiles(values)
        _pin_collisions_and_damping(values)
        convert_shares(_section(values, "task.commands"), _section(values, "task.curriculum"))
        convert_recipe(values)
    return values | {"format": FORMAT}


def first_defaults(values: Values, first_format: int) -> Values:
    """A run's values, by dotted key, that were defaults in the format that it began in.

    `values` is its migrated config. Only keys that have been added or retuned since are returned.
    """
    defaults: list[tuple[str, Any]] = [(key, [value]) for key, value in _since(ADDED, first_format)]
    rewritten = list(REWRITTEN)
    rewritten += OF_WALKING if _section(values, "recipe").get("name") else ()
    rewritten += OF_PRESETS if _section(values, "robot").get("name") in PRESETS else ()
    rewritten += ["task.events"] if _section(values, "terrain").get("tiles") else []
    defaults += [(key, None) for key in rewritten if first_format < 3]
    return {
        dotted: section[name]
        for key, former in (*defaults, *_since(RETUNED, first_format))
        for dotted, section, name in _places(values, key)
        if name in section and (former is None or section[name] in former)
    }


def _since(table: Mapping[int, Values], version: int) -> list[tuple[str, Any]]:
    return [item for later in sorted(table) if later > version for item in table[later].items()]


def _places(values: Values, key: str) -> Iterator[tuple[str, Values, str]]:
    """Yield the dotted key, section and name of each match of a key in `ADDED` or `RETUNED`."""
    target, colon, name = key.partition(":")
    if colon:
        sections = {at: term for at, term in _terms(values) if term["_target_"] == target}
    else:
        *parents, name = key.split(".")
        sections = {"": values}
        for parent in parents:
            sections = {
                f"{at}{part}.": child
                for at, section in sections.items()
                for part, child in section.items()
                if parent in ("*", part) and isinstance(child, dict)
            }
    return ((at + name, section, name) for at, section in sections.items())


def _terms(section: Values, prefix: str = "") -> Iterator[tuple[str, Values]]:
    """Yield the dotted prefix and the mapping of each term, that is, each `_target_`."""
    if isinstance(section.get("_target_"), str):
        yield prefix, section
    for name, child in section.items():
        if isinstance(child, dict):
            yield from _terms(child, f"{prefix}{name}.")


def _section(values: Values, key: str) -> Values:
    """The mapping at a dotted key. It is empty if a damaged config has none there."""
    found: Any = values
    for part in key.split("."):
        found = found.get(part) if isinstance(found, dict) else None
    return found if isinstance(found, dict) else {}


def _rename_networks(values: Values) -> None:
    for _, term in _terms(values):
        if term["_target_"].startswith("rlpipe.ppo.networks."):
            term["_target_"] = term["_target_"].replace(".ppo.", ".learn.", 1)


def _drop_skipped_terms(values: Values) -> None:
    """Remove built-in terms that earlier releases skipped when the task lacked another term."""
    rewards = ("velocity_error", "yaw_error", "scuffing", "stride", "foot_heading")
    needed = {"events.stumble": "events.push", "observations.hint.gait": "commands.velocity"}
    needed |= {f"rewards.{name}": "commands.velocity" for name in rewards}
    for key, other in needed.items():
        group, _, name = f"task.{key}".rpartition(".")
        target = str(_section(values, f"task.{key}").get("_target_"))
        if target.startswith("rlpipe.tasks.") and not _section(values, f"task.{other}"):
            del _section(values, group)[name]


def _drop_unused_gate(values: Values) -> None:
    """Remove the gait clock's gate if the actor lacks the command: it had no effect then."""
    clock = _section(values, "task.observations.actor.gait_phase")
    withheld = _section(values, "task").get("withheld")
    hidden = isinstance(withheld, list) and "command" in withheld and "gait_phase" not in withheld
    if clock.get("gate") == "command" and (
        hidden or not _section(values, "task.observations.actor.command")
    ):
        clock["gate"] = None


def _mark_optional_arguments(values: Values) -> None:
    """Mark the arguments that a user's function inherited from a walking term as optional.

    Earlier releases passed them only if the function accepted them.
    """
    shares = {"standing": 0.15, "corners": 0.25, "swerves": 0.65, "stops": 0.25, "reversals": 0.5}
    originals: dict[str, tuple[tuple[str, ...], Values]] = {
        "commands.velocity": (("velocity_command", "HeadingCommand"), shares),
        "rewards.contact_timing": (("contact_timing",), {"rests": True}),
        "rewards.foot_height": (("foot_height_error",), {"rests": True, "biped_factor": 2}),
    }
    for key, (functions, arguments) in originals.items():
        term = _section(values, f"task.{key}")
        inherited = [name for name, value in arguments.items() if term.get(name) == value]
        own = [f"rlpipe.tasks.walking.{function}" for function in functions]
        if inherited and term.get("_target_") not in own:
            term["_optional_"] = inherited


def _add_scores(values: Values) -> None:
    """Derive `task.scores` from the task's built-in metrics and its opponent."""
    metrics = _section(values, "task.metrics")
    names = {_section(metrics, name).get("_target_"): name for name in metrics}
    ranked = {f"rlpipe.tasks.{function}": direction for function, direction in SCORES.items()}
    scores = {names[target]: direction for target, direction in ranked.items() if target in names}
    if win := _section(values, "task.opponent").get("win"):
        scores[f"ended_{win}"] = "maximize"
        if _section(values, "task.terminations.lost"):
            scores["ended_lost"] = "minimize"
    _section(values, "task").setdefault("scores", scores)


def _add_tests(values: Values) -> None:
    """Add the `tests` of the built-in task that the task's metrics come from."""
    targets = {term["_target_"] for _, term in _terms(_section(values, "task.metrics"))}
    tests = {
        name: {"_target_": f"rlpipe.tasks.{module}.{name}", "episodes": episodes}
        for metric, (module, sizes) in TESTS.items()
        if f"rlpipe.tasks.{metric}" in targets
        for name, episodes in sizes.items()
    }
    _section(values, "task").setdefault("tests", tests)


def _list_tiles(values: Values) -> None:
    """List the kinds of ground that terrain=rough had, in the order of its stored height field."""
    if (terrain := _section(values, "terrain")).get("kind") == "rough":
        terrain["tiles"] = [
            {"_target_": f"rlpipe.scene.terrain.tiles.{function}", "name": name, **arguments}
            for name, function, arguments in ROUGH_TILES
        ]


def _pin_collisions_and_damping(values: Values) -> None:
    """Write out the former defaults of a legged robot: only feet collide, joints keep damping."""
    robot, task = _section(values, "robot"), _section(values, "task")
    if task.get("body") != "legged":
        robot["self_collisions"] = robot.get("self_collisions") or None
        return
    mode = task.get("collisions")
    if robot.get("self_collisions") or mode == "all":
        engine = str(_section(values, "physics").get("engine"))
        mode = {"mjx": mode and "floor"}.get(engine, "all")  # that engine got no self-collisions
    robot |= {"collisions": robot.get("collisions") or mode or "feet", "damping": "model"}
