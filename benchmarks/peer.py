"""Train the peer, MuJoCo Playground's Go1 joystick task with Brax PPO, and print its figures.

Brax needs an older JAX than rlpipe, so `versus_peer.py` runs this file in an environment of its
own. The last line of output is one JSON object.
"""

import argparse
import contextlib
import functools
import json
import os
import resource
import time
from pathlib import Path
from typing import Any

LAUNCH = time.monotonic()

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import mujoco_playground  # noqa: E402
import numpy as np  # noqa: E402
from brax.training.agents.ppo import networks, train  # noqa: E402

TASK = "Go1JoystickFlatTerrain"
WORLDS, UNROLL, MINIBATCHES, EPOCHS, LAYERS = 512, 24, 8, 4, (128, 128, 64)


class TimeIsUp(Exception):
    """Brax has no way to stop on the clock, so its callback raises this."""


def link_menagerie() -> None:
    """Playground clones Menagerie unless it finds this folder."""
    link = Path(mujoco_playground.__file__).parent / "external_deps" / "mujoco_menagerie"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(Path(os.environ["MENAGERIE_ROOT"]).resolve())


def velocity_errors(env: Any, make_policy: Any, snapshots: list[Any]) -> list[float]:
    """The walking test's commands and velocity error, in the peer's own simulator."""
    commands = np.random.default_rng(0).uniform([-1, -0.5, -1], [1, 0.5, 1], (16, 4, 3))

    def episode(params: Any, key: jax.Array, schedule: jax.Array) -> jax.Array:
        policy = make_policy(params, deterministic=True)

        def step(state: Any, command: jax.Array) -> tuple[Any, jax.Array]:
            state.info["command"] = command
            state.info["steps_until_next_cmd"] = jnp.full((), 1000, jnp.int32)
            state = env.step(state, policy(state.obs, key)[0])
            return state, jnp.linalg.norm(env.get_local_linvel(state.data)[:2] - command[:2])

        return jax.lax.scan(step, env.reset(key), jnp.repeat(schedule, 250, axis=0))[1].mean()

    run = jax.jit(jax.vmap(episode, in_axes=(None, 0, 0)))
    keys = jax.random.split(jax.random.PRNGKey(0), 16)
    return [float(run(params, keys, commands).mean()) for params in snapshots]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="training time after update 1")
    parser.add_argument("--scores", type=int, default=0, help="how many snapshots to score")
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--entropy", type=float, default=0.005)
    args = parser.parse_args()

    link_menagerie()
    env = mujoco_playground.registry.load(TASK, config_overrides={"impl": "jax"})
    history = []

    def record(step: int, make_policy: Any, params: Any) -> None:
        if step:
            history.append((time.monotonic() - LAUNCH, int(step), jax.device_get(params)))
            record.make_policy = make_policy
            if history[-1][0] - history[0][0] > args.seconds and len(history) > 5:
                raise TimeIsUp

    with contextlib.suppress(TimeIsUp):
        train.train(
            env,
            num_timesteps=WORLDS * UNROLL * 10_000,
            num_evals=10_001,
            run_evals=False,
            num_envs=WORLDS,
            batch_size=WORLDS // MINIBATCHES,
            unroll_length=UNROLL,
            num_minibatches=MINIBATCHES,
            num_updates_per_batch=EPOCHS,
            episode_length=1000,
            learning_rate=args.lr,
            entropy_cost=args.entropy,
            discounting=0.97,
            max_grad_norm=1.0,
            normalize_observations=True,
            network_factory=functools.partial(
                networks.make_ppo_networks,
                policy_hidden_layer_sizes=LAYERS,
                value_hidden_layer_sizes=LAYERS,
                value_obs_key="privileged_state",
            ),
            randomization_fn=mujoco_playground.registry.get_domain_randomizer(TASK),
            wrap_env_fn=mujoco_playground.wrapper.wrap_for_brax_training,
            policy_params_fn=record,
        )

    times = [entry[0] for entry in history]
    result = {
        "first_update_s": times[0],
        # Brax compiles its second iteration again, hence the median.
        "steps_per_s": WORLDS * UNROLL / float(np.median(np.diff(times))),
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }
    if args.scores:
        chosen = [history[len(history) * (i + 1) // args.scores - 1] for i in range(args.scores)]
        fresh = mujoco_playground.registry.load(TASK, config_overrides={"impl": "jax"})
        errors = velocity_errors(fresh, record.make_policy, [entry[2] for entry in chosen])
        result["curve"] = [
            {"seconds": entry[0], "step": entry[1], "velocity_error": error}
            for entry, error in zip(chosen, errors, strict=True)
        ]
    print(json.dumps(result))


if __name__ == "__main__":
    main()
