"""Migrating configs in which PPO had built-in stages, and terms depended on the number of legs.

The stages become schedules. What depended on the robot becomes the cases of the run's recipe.
"""

from typing import Any

Values = dict[str, Any]
STAGES = (
    *("average_over", "refine_after", "refine_factor", "polish_after", "caution", "caution_ramp"),
    *("hint", "hint_for", "hint_weight"),
)
BODIES = ("multiped", "biped", "wheels", "no_legs")
SCRIPT = "rlpipe.tasks.scripted_gait.scripted_action"
# The bodies for which each term was left out, by its function in rlpipe.tasks.
LEFT_OUT = {
    **dict.fromkeys(("walking.gait_phase", "walking.braking", "walking.foot_slip"), ("wheels",)),
    **dict.fromkeys(("walking.scuffing", "walking.leap", "walking.stumble"), ("biped", "wheels")),
    "scripted_gait.scripted_action": ("biped", "wheels"),
    "footfalls.stride_error": ("wheels",),
    "footfalls.foot_heading_error": ("multiped", "wheels"),
    **{
        f"imitation.{name}": ("no_legs",)
        for name in (
            *("base_lin_vel", "base_ang_vel", "projected_gravity", "position_error", "ahead"),
            *("orientation_error", "foot_error", "track_feet", "track_position", "foot_slip"),
            *("track_orientation", "track_velocity", "track_turning"),
        )
    },
}


def convert_recipe(values: Values) -> None:
    """Rewrite a stored config's `ppo`, terms, `schedules` and `recipe`, unless it is damaged."""
    task, ppo, robot = (values.get(key) for key in ("task", "ppo", "robot"))
    if not (isinstance(task, dict) and isinstance(ppo, dict) and isinstance(robot, dict)):
        return
    try:
        cases: dict[str, Values] = {body: {} for body in BODIES}
        old = {key: ppo.pop(key) for key in STAGES}
        _convert_hint(values, old, cases)
        _convert_stages(values, old)
        _convert_terms(task, robot.pop("learns_to_drift"), cases)
    except (KeyError, TypeError, AttributeError, ZeroDivisionError):
        return  # the schema reports what is missing
    walks = "rlpipe.tasks.walking.track_velocity" in map(_target, task.get("rewards", {}).values())
    cases = {body: case for body, case in cases.items() if case}
    values["recipe"] = {"name": "fast" if walks else None, "cases": cases, "conditions": []}


def _batch_steps(values: Values) -> int:
    """Environment steps per update. A config without sizes takes its device's, or a CPU's."""
    size = values.get("sizes", {}).get("gpu" if values.get("device") == "gpu" else "cpu", {})
    steps = values["ppo"].get("rollout_steps") or size["rollout_steps"]
    return (values.get("num_envs") or size["num_envs"]) * steps


def _target(term: Any) -> str:
    return str(term.get("_target_")) if isinstance(term, dict) else ""


def _convert_hint(values: Values, old: Values, cases: dict[str, Values]) -> None:
    """Turn `ppo.hint` into an imitation loss whose weight decays quadratically to zero."""
    task = values["task"]
    terms = task.get("observations", {}).get("hint") or {}
    scripted = SCRIPT in map(_target, terms.values())
    if scripted and values["robot"].get("control") != "position":
        terms = task["observations"]["hint"] = {}
    fresh = not (values.get("init_from") or task.get("actions"))
    wanted = bool(terms) and fresh if old["hint"] is None else old["hint"]
    if not wanted or values["algorithm"].get("name") != "ppo":
        return
    for term in terms.values():
        term["mirror"] = term.get("mirror") or "joints"
    values["ppo"]["losses"]["from_hint"] = {
        "_target_": "rlpipe.learn.ppo.loss.imitation_loss",
        "weight": old["hint_weight"],
        "group": "hint",
    }
    shares = [part / 8 for part in range(9)]
    values["schedules"]["ppo.losses.from_hint.weight"] = {
        "steps": [share * old["hint_for"] * _batch_steps(values) for share in shares],
        "values": [old["hint_weight"] * (1 - share) ** 2 for share in shares],
    }
    for body in LEFT_OUT["scripted_gait.scripted_action"] if scripted else ():
        cases[body]["ppo.losses.from_hint"] = None


def _convert_stages(values: Values, old: Values) -> None:
    """Turn the stages into schedules, `average_over` into `ema_steps`, `caution` into a reward."""
    ppo, task = values["ppo"], values["task"]
    batch, factor = _batch_steps(values), old["refine_factor"]
    ppo["ema_steps"] = old["average_over"] * batch if old["average_over"] > 1 else 0
    ppo["min_std"] = ppo.get("min_std") or 0.02
    learner = values["algorithm"].get("name")

    def jump(key: str, updates: int, value: float) -> None:
        first: Values = {"steps": [], "values": []}
        plan = values["schedules"].setdefault(f"ppo.{key}", first)
        plan["steps"] += [updates * batch] * 2
        plan["values"] += [(plan["values"] or [ppo[key]])[-1], round(value, 9)]

    if old["refine_after"] and learner in ("ppo", "distill"):
        for key in ("gamma", "gae_lambda"):
            jump(key, old["refine_after"], 1 - (1 - ppo[key]) / factor)
    if learner == "ppo":
        stages = sorted(filter(None, (old["refine_after"], old["polish_after"])))
        for count, updates in enumerate(stages, 1):
            jump("target_kl", updates, ppo["target_kl"] / factor**count)
        if old["polish_after"] and ppo["min_std"] > 0.02:
            jump("min_std", old["polish_after"], 0.02)
    if old["caution"] and old["refine_after"] and learner in ("ppo", "distill") and task["rewards"]:
        start, ramp = old["refine_after"] * batch, old["caution_ramp"] or 1
        task["rewards"]["caution"] = {"_target_": "rlpipe.env.rewards.fall", "weight": 0}
        values["schedules"]["task.rewards.caution.weight"] = {
            "steps": [start, start * (1 + ramp)],
            "values": [0, -old["caution"]],
        }


def _convert_terms(task: Values, drifts: bool, cases: dict[str, Values]) -> None:
    """Move what each built-in term did for a kind of body into `cases`."""
    groups = {f"observations.{name}": terms for name, terms in task.get("observations", {}).items()}
    groups |= {name: task.get(name, {}) for name in ("commands", "rewards", "events")}
    for group, terms in groups.items():
        for name, term in list(terms.items()):
            key, function = f"task.{group}.{name}", _target(term).removeprefix("rlpipe.tasks.")
            if function == "walking.braking" and not drifts:
                del terms[name]
                continue
            for body, changes in _by_body(function, term).items():
                cases[body] |= {f"{key}.{param}": value for param, value in changes.items()}
            for body in LEFT_OUT.get(function, ()):
                cases[body][key] = None
            if function == "walking.air_time":
                _scale_weight(task, key, term, 1 / task["control_dt"])


def _by_body(function: str, term: Values) -> dict[str, Values]:
    """The arguments that a term used to derive from the robot, for each kind of body."""
    if function in ("walking.velocity_command", "walking.HeadingCommand") and term.get("reversals"):
        return {body: {"reversals": None} for body in ("biped", "wheels")}
    if function == "walking.contact_timing":
        return {"wheels": {"stepping": False}}
    if function not in ("walking.foot_height_error", "footfalls.stride_error"):
        return {}
    biped = {"weight": term["weight"] * term.pop("biped_factor", 1)}
    if function == "walking.foot_height_error":
        return {"biped": biped, "wheels": {"stepping": False}}
    term["fades_below"] = term.get("fades_below") or None
    return {"biped": biped | {"fades_below": None, "step_width": 0.5, "rests": True}}


def _scale_weight(task: Values, key: str, term: Values, factor: float) -> None:
    term["weight"] *= factor
    for ramp in task.get("curriculum", {}).values():
        if ramp["key"] == f"{key}.weight":
            ramp |= {end: ramp[end] * factor for end in ("start", "end")}
