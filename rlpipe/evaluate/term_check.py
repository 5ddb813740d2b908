"""`rlpipe check` for a task: its terms and episodes under zero actions and under random ones."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from tabulate import tabulate

from rlpipe.config.parts import EnvSettings
from rlpipe.config.sections.task import Task
from rlpipe.diagnose.nans import first_culprit
from rlpipe.env import keys
from rlpipe.env.factory import build_env
from rlpipe.env.protocol import EnvState
from rlpipe.env.terms import bind_all
from rlpipe.env.training_env import TrainingEnv
from rlpipe.physics.compiling import options_for

WORLDS, STEPS = 16, 100  # for each agent
HUGE = 1e3  # a term of a larger magnitude is flagged
AT_ONCE = 5  # steps; a median episode this short is a problem
SUNK_M = 0.05  # the depth below the floor from which a body has fallen through it
AGENTS = {"zero": slice(WORLDS), "random": slice(WORLDS, None)}


class Findings(NamedTuple):
    """A table of the terms, warnings, and the problems that would stop or spoil training."""

    report: str
    warnings: list[str]
    problems: list[str]


def check_terms(config: EnvSettings, model: Path) -> Findings:
    """Step the task with zero and with random actions, and report on its terms."""
    bind_all("tests", config.task.tests, positional=2)
    env = build_env(config, model, 2 * WORLDS, training=False)
    run = jax.jit(lambda: _try_agents(env), compiler_options=options_for())
    (values, depths, results), errors = jax.device_get(run())
    order = [key for key in env.names.quantities if key in values]
    values = {key: values[key].astype(float) for key in order} | {
        f"task.metrics.{name}": _by_world(results.metrics[name]) for name in env.names.metrics
    }
    found = _ranges(values, _own_terms(config.task))
    lines = [found.report, ""]
    if (results.info.fault.quantity >= 0).any():
        culprit = first_culprit(env, results.info.fault)
        problem = f"The guards would trip first on {culprit.source} = {culprit.value:g}."
        found.problems.append(f"{problem} {env.fault_advice(culprit.quantity)}".rstrip())
    for key, error in errors.items():
        if message := error.get():
            found.problems.append(f"{key} uses an index that is out of range: {message}")
    for name, depth in depths.items():
        if np.median(depth[:, AGENTS["zero"]].max(axis=0)) > SUNK_M:
            found.problems.append(
                f"With the zero agent, '{name}' falls through the floor. Check the geoms' contype "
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
    """Tabulate each term's range, and flag suspect ones. `values` are [time, world, ...]."""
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
        is_reward = key.startswith("task.rewards.")
        share = f"{finite[key].mean() / (total or 1):.0%}" if is_reward else ""
        rows.append([key, *ranges, share, " ".join(flags)])
    headers = ["term", "zero agent", "random agent", "reward share", ""]
    return Findings(tabulate(rows, headers, disable_numparse=True), warnings, problems)


def _own_terms(task: Task) -> set[str]:
    """The keys of the user's own terms. Some built-in ones are constant by design."""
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
    """Reshape [time, row, ...] to [time, world, agent, ...]."""
    return array.reshape(STEPS, 2 * WORLDS, -1, *array.shape[2:])


def _try_agents(env: TrainingEnv) -> Any:
    """Step half of the worlds with zero actions and half with random ones, recording each term."""
    start_key, (action_key,) = keys.split(np.zeros(2, np.uint32), 1)
    actions = jax.random.uniform(action_key, (STEPS, env.num_envs, env.action_size), minval=-1)

    def step(state: EnvState, action: jax.Array) -> Any:
        after = env.step(state, action)
        results = after.replace(obs=None, final_obs=None, worlds=None, shared=None)
        return after, (*env.term_values(state, action, after), results)

    start = env.reset(start_key)
    steps = jax.lax.scan(step, start, actions.at[:, : env.num_envs // 2].set(jnp.zeros(())))[1]
    return steps, env.index_errors(start)
