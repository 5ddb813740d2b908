"""For `check`: each term's range under a limp agent and a flailing one."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from tabulate import tabulate

from rlpipe.config.schema import Config
from rlpipe.diagnose.nans import first_culprit
from rlpipe.env import keys
from rlpipe.env.curricula import final_knobs
from rlpipe.env.env import Env
from rlpipe.env.state import State
from rlpipe.training.assemble import make_env
from rlpipe.training.compiling import options_for

WORLDS, STEPS = 16, 100  # for each agent
HUGE = 1e3
AT_ONCE = 5  # steps
AGENTS = {"zero": slice(WORLDS), "random": slice(WORLDS, None)}


def check_terms(config: Config, model: Path) -> tuple[str, list[str]]:
    """A report, and the findings that would stop training."""
    env = make_env(config, model)
    values, outcome = jax.device_get(
        jax.jit(lambda: _try_agents(env), compiler_options=options_for("native"))()
    )
    rewards = [term.key for term in env.rewards.values()]
    total = sum(
        np.nan_to_num(np.abs(values[key].astype(float)), posinf=0).mean() for key in rewards
    )
    rows, faults = [], []
    for key in [*(term.key for term in env.observations.values()), *rewards]:
        value, flags = values[key].astype(float), []
        finite = np.where(np.isfinite(value), value, 0)
        if not np.isfinite(value).all():
            flags.append("NON-FINITE")
            faults.append(f"{key} is not finite. `debug=nan` and `replay` find the line.")
        elif np.ptp(value, axis=(0, 1)).max() == 0:
            flags.append("constant")
        if np.abs(finite).max() > HUGE:
            flags.append("HUGE")
        ranges = [
            f"{value[:, part].min():.3g} .. {value[:, part].max():.3g}" for part in AGENTS.values()
        ]
        share = f"{np.abs(finite).mean() / (total or 1):.0%}" if key in rewards else ""
        rows.append([key, *ranges, share, " ".join(flags)])
    lines = [
        tabulate(
            rows, ["term", "zero agent", "random agent", "reward share", ""], disable_numparse=True
        ),
        "",
    ]
    if (outcome.fault.quantity >= 0).any():
        culprit = first_culprit(env, jax.tree.map(lambda leaf: leaf[..., 0], outcome.fault))
        faults.append(f"The guards would trip first on {culprit.source} = {culprit.value:g}.")
    for agent, part in AGENTS.items():
        done, length = outcome.done[:, part, 0], outcome.episode_length[:, part, 0]
        counts = zip(env.causes, outcome.causes[:, part, 0].sum(axis=(0, 1)), strict=True)
        causes = ", ".join(f"{count} {name}" for name, count in counts if count)
        ended = (
            f"ended after a median {np.median(length[done]):.0f} steps ({causes})"
            if done.any()
            else "none ended"
        )
        lines.append(f"Episodes of the {agent} agent, in {STEPS} steps: {ended}")
        if done.sum() >= WORLDS and np.median(length[done]) <= AT_ONCE and causes:
            faults.append(
                f"With the {agent} agent, episodes end at once ({causes}). Check "
                "task.terminations, robot.default_pose and robot.height."
            )
    return "\n".join(lines), faults


def _try_agents(env: Env) -> Any:
    knobs, agents = final_knobs(env.task), len(env.scene.robots)
    start_key, (action_key,) = keys.split(np.zeros(2, np.uint32), 1)
    actions = jax.random.uniform(
        action_key, (STEPS, 2 * WORLDS, agents, env.action_size), minval=-1
    )

    def step(state: State, action: jax.Array) -> Any:
        state, seen = env.observe(state, knobs)
        state = env.simulate(state, action, knobs)
        values = jax.vmap(lambda one: env.judge(one, knobs)[1])(state)
        state, outcome = env.conclude(state, action, seen.fault, knobs)
        return state, (values, outcome)

    start = env.start(start_key, 2 * WORLDS, knobs, stagger=False)
    return jax.lax.scan(step, start, actions.at[:, :WORLDS].set(jnp.zeros(())))[1]
