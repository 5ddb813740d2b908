"""For `check`: what the terms and the episodes do under a limp agent and a flailing one."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import checkify
from tabulate import tabulate

from rlpipe.config.schema import Config
from rlpipe.diagnose.nans import about_time_step, first_culprit
from rlpipe.env import keys
from rlpipe.env.adapters.monitor import REWARD
from rlpipe.env.factory import build_env
from rlpipe.env.protocol import EnvState, TrainingEnv
from rlpipe.env.task.env import TaskEnv
from rlpipe.env.terms import bind_all
from rlpipe.physics.compiling import options_for
from rlpipe.robots.geometry import Joint

WORLDS, STEPS = 16, 100  # for each agent
HUGE = 1e3
AT_ONCE = 5  # steps
SUNK_M = 0.05
AGENTS = {"zero": slice(WORLDS), "random": slice(WORLDS, None)}


class Findings(NamedTuple):
    """A table, what is suspect, and what would stop or spoil training."""

    report: str
    warnings: list[str]
    problems: list[str]


def check_terms(config: Config, model: Path) -> Findings:
    """Step the task with the two dummy agents."""
    bind_all("tests", config.task.tests, positional=2)
    env = build_env(config, model, 2 * WORLDS, training=False)
    run = jax.jit(lambda: _try_agents(env), compiler_options=options_for())
    (values, depths, results), errors = jax.device_get(run())
    order = [key for key in env.names.quantities if key in values]
    values = {key: values[key].astype(float) for key in order} | {
        f"task.metrics.{name}": _by_world(results.metrics[name]) for name in env.names.metrics
    }
    found = _ranges(values, _own_terms(config))
    lines = [found.report, ""]
    if (results.info.fault.quantity >= 0).any():
        culprit = first_culprit(env, results.info.fault)
        problem = f"The guards would trip first on {culprit.source} = {culprit.value:g}."
        if isinstance(env, TaskEnv) and culprit.source.startswith("physics."):
            problem += f" {about_time_step(env)}"
        found.problems.append(problem)
    for key, error in errors.items():
        if message := error.get():
            found.problems.append(f"{key} uses an index that is out of range: {message}")
    for name, depth in depths.items():
        if np.median(depth[:, AGENTS["zero"]].max(axis=0)) > SUNK_M:
            found.problems.append(
                f"With the zero agent, {name} falls through the floor. Check the geoms' contype "
                "and conaffinity, robot.collisions, and the reset events."
            )
    for agent, part in AGENTS.items():
        done, length, why = (
            _by_world(array)[:, part, 0]
            for array in (results.done, results.info.episode_length, results.info.causes)
        )
        counts = zip(env.names.causes, why.sum(axis=(0, 1)), strict=True)
        causes = ", ".join(f"{count} {name}" for name, count in counts if count)
        median = np.median(length[done]) if done.any() else np.inf
        ended = (
            f"ended after a median {median:.0f} steps ({causes})" if done.any() else "none ended"
        )
        lines.append(f"Episodes of the {agent} agent, in {STEPS} steps: {ended}")
        if done.sum() >= WORLDS and median <= AT_ONCE and causes:
            found.problems.append(
                f"With the {agent} agent, episodes end at once ({causes}). Check "
                "task.terminations, robot.default_pose and robot.height."
            )
    return found._replace(report="\n".join(lines))


def _ranges(values: dict[str, np.ndarray], own: set[str]) -> Findings:
    """`values` are [time, world, ...]."""
    finite = {key: np.abs(np.where(np.isfinite(v), v, 0)) for key, v in values.items()}
    total = sum(value.mean() for key, value in finite.items() if key.startswith("task.rewards."))
    rows, warnings, problems = [], [], []
    for key, value in values.items():
        flags = []
        if not np.isfinite(value).all():
            flags.append("NON-FINITE")
            problems.append(f"{key} is not finite. `debug=nan` and `replay` find the line.")
        elif np.ptp(value, axis=(0, 1)).max() <= 1e-6 * finite[key].max():
            flags.append("constant")
            if key in own:
                warnings.append(f"{key} is constant under both agents. Does it read the state?")
        if finite[key].max() > HUGE:
            flags.append("HUGE")
        ranges = [f"{value[:, p].min():.3g} .. {value[:, p].max():.3g}" for p in AGENTS.values()]
        share = f"{finite[key].mean() / (total or 1):.0%}" * key.startswith("task.rewards.")
        rows.append([key, *ranges, share, " ".join(flags)])
    headers = ["term", "zero agent", "random agent", "reward share", ""]
    return Findings(tabulate(rows, headers, disable_numparse=True), warnings, problems)


def _own_terms(config: Config) -> set[str]:
    """Some built-in terms, such as a bonus for being alive, are constant by design."""
    task = config.task
    groups: dict[str, Any] = {
        f"observations.{name}": terms for name, terms in task.observations.groups.items()
    }
    return {
        f"task.{section}.{name}"
        for section, terms in {**groups, "rewards": task.rewards, "metrics": task.metrics}.items()
        for name, term in terms.items()
        if not term.target.startswith("rlpipe.")
    }


def _by_world(array: Any) -> Any:
    """[time, world, agent, ...] from [time, row, ...]."""
    return array.reshape(STEPS, 2 * WORLDS, -1, *array.shape[2:])


def _try_agents(env: TrainingEnv) -> Any:
    start_key, (action_key,) = keys.split(np.zeros(2, np.uint32), 1)
    actions = jax.random.uniform(action_key, (STEPS, env.num_envs, env.action_size), minval=-1)

    def step(state: EnvState, action: jax.Array) -> Any:
        after = env.step(state, action)
        results = after.replace(obs=None, final_obs=None, worlds=None, shared=None)
        if not isinstance(env, TaskEnv):
            seen = {f"task.observations.{group}": obs for group, obs in after.final_obs.items()}
            return after, (seen | {REWARD: after.reward}, {}, results)
        world = env.world(state.shared)
        by_world = action.reshape(env.worlds, env.agents, -1)
        moved, _ = env.simulate(world, state.worlds.state, by_world)
        found = jax.vmap(lambda one: world.judge(one)[1])(moved)
        terms = {k: v for k, v in found.items() if not k.startswith(("physics.", "task.commands."))}
        return after, (terms, jax.vmap(_depths)(moved), results)

    start = env.reset(start_key)
    steps = jax.lax.scan(step, start, actions.at[:, : env.num_envs // 2].set(jnp.zeros(())))[1]
    return steps, _index_errors(env, start) if isinstance(env, TaskEnv) else {}


def _depths(state: Any) -> dict[str, jax.Array]:
    """m below the ground, of the feet and of each free body."""
    model, depths = state.scene.model, {}
    for joint in np.flatnonzero(model.jnt_type == int(Joint.mjJNT_FREE)):
        place = state.qpos[model.jnt_qposadr[joint] :][:3]
        name = model.body(model.jnt_bodyid[joint]).name
        depths[f"'{name}'"] = state.ground_height(place[:2], place[2]) - place[2]
    if state.robot.info.feet:
        depths[f"'{state.robot.info.base}'"] = -state.feet.height.min()
    return depths


def _index_errors(env: TaskEnv, start: EnvState) -> dict[str, Any]:
    """JAX clamps an index that is out of range, or drops the write, without a word."""
    task, overrides = env.task, env.world(start.shared).overrides
    state, key = jax.tree.map(lambda leaf: leaf[0], start.worlds.state), jax.random.key(0)
    reading = (task.observations, task.rewards, task.terminations, task.metrics, task.markers)
    calls: list[tuple[Any, tuple[Any, ...]]] = [
        (term, ()) for terms in reading for term in terms.values()
    ]
    drawing = [*task.commands.values(), *(e for events in task.events.values() for e in events)]
    calls += [(term, (key,)) for term in drawing if not isinstance(term.function, type)]

    def error_of(term: Any, more: tuple[Any, ...]) -> Any:
        checked = checkify.checkify(lambda s: term(overrides, s, *more), checkify.index_checks)
        return checked(state)[0]

    return {
        t.key: error_of(t, more) for t, more in calls if not t.config.target.startswith("rlpipe.")
    }
