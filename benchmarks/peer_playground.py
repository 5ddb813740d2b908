"""Train MuJoCo Playground's Go1 joystick task with Brax PPO. `peers.py` runs this file.

The order's options are `impl` (warp or jax), `iterations_per_mark`, and any setting of Brax's PPO.
"""

import contextlib
import functools
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import mujoco_playground
import numpy as np
from brax.training.agents.ppo import networks, train
from mujoco_playground.config import locomotion_params
from peer_protocol import CONTROL_DT, EPISODES, MAX_GRAVITY_Z, Finished, Order, Trial

TASK = "Go1JoystickFlatTerrain"
FULL_WORLDS = 4096  # with fewer, the recipe's batch shrinks in proportion
MOST_MARKS = 10_000


def link_menagerie() -> None:
    """Playground clones Menagerie unless it finds this folder."""
    link = Path(mujoco_playground.__file__).parent / "external_deps" / "mujoco_menagerie"
    if "MENAGERIE_ROOT" in os.environ and (link.is_symlink() or not link.exists()):
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(Path(os.environ["MENAGERIE_ROOT"]).resolve())


def put_replicated(tree: Any, devices: list[Any]) -> Any:
    """`jax.device_put_replicated`, which Brax calls, and which JAX 0.10 has dropped."""
    mesh = jax.sharding.Mesh(np.array(devices), ("devices",))
    across = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("devices"))
    return jax.tree.map(lambda leaf: jax.device_put(jnp.stack([leaf] * mesh.size), across), tree)


def load(order: Order, worlds: int, changes: dict[str, Any]) -> Any:
    """The task, with room for as many contacts a world as it ships with for 4,096 worlds."""
    changes = changes | {"impl": order.options.get("impl", "warp"), "naconmax": 8 * worlds}
    if order.shape:
        changes["sim_dt"] = CONTROL_DT / order.shape.substeps
    env = mujoco_playground.registry.load(TASK, config_overrides=changes)
    if changes["impl"] == "warp":
        # Its solver stops after one iteration by design, and Warp would print a line for each
        # world and substep. That would measure the printing.
        env._mjx_model = env.mjx_model.tree_replace({"opt._impl.warn_overflow": 0})
    return env


def recipe(order: Order) -> dict[str, Any]:
    """The arguments of Brax's `train`. It calls back once per `num_evals`."""
    settings = locomotion_params.brax_ppo_config(TASK).to_dict()
    network = settings.pop("network_factory")
    if shape := order.shape:
        network["policy_hidden_layer_sizes"] = network["value_hidden_layer_sizes"] = shape.layers
        per_mark = order.worlds * shape.rollout_steps * order.options.get("iterations_per_mark", 1)
        settings |= {
            "num_timesteps": per_mark * MOST_MARKS,
            "num_evals": MOST_MARKS + 1,
            "num_resets_per_eval": 0,
            "unroll_length": shape.rollout_steps,
            "num_minibatches": shape.minibatches,
            "batch_size": order.worlds // shape.minibatches,
            "num_updates_per_batch": shape.epochs,
        }
    else:  # the same schedule of resets, but with a callback after each
        share = min(1, order.worlds / FULL_WORLDS)
        settings |= {
            "num_timesteps": round(share * settings["num_timesteps"]),
            "num_evals": (settings["num_evals"] - 1) * settings["num_resets_per_eval"] + 1,
            "num_resets_per_eval": 1,
            "batch_size": max(1, round(share * settings["batch_size"])),
        }
    settings |= {key: value for key, value in order.options.items() if key in settings}
    factory = functools.partial(networks.make_ppo_networks, **network)
    return settings | {"num_envs": order.worlds, "network_factory": factory}


@functools.cache
def walker(trial: Trial, make_policy: Any) -> Any:
    """The walking test in the peer's own simulator, without noise: (params, commands) -> steps."""
    env = load(trial.order, EPISODES, {"noise_config.level": 0.0})

    def episode(params: Any, key: jax.Array, commands: jax.Array) -> tuple[jax.Array, jax.Array]:
        policy, start = make_policy(params, deterministic=True), env.reset(key)

        def step(state: Any, command: jax.Array) -> tuple[Any, tuple[jax.Array, jax.Array]]:
            state.info["command"] = command
            state.info["steps_until_next_cmd"] = jnp.full((), 1000, jnp.int32)
            state = env.step(state, policy(state.obs, key)[0])
            error = jnp.linalg.norm(env.get_local_linvel(state.data)[:2] - command[:2])
            tipped = env.get_gravity(state.data)[2] > MAX_GRAVITY_Z
            return state, (error, tipped | (state.data.qpos[2] < start.data.qpos[2] / 2))

        return jax.lax.scan(step, start, commands)[1]

    keys = jax.random.split(jax.random.PRNGKey(0), EPISODES)
    episodes = jax.vmap(episode, in_axes=(None, 0, 1), out_axes=1)
    return jax.jit(lambda params, commands: episodes(params, keys, commands))


def main() -> None:
    """Train until the trial has what it needs."""
    trial = Trial()
    order = trial.order
    if (jax.default_backend() == "gpu") != order.gpu:
        raise SystemExit(f"JAX computes on the {jax.default_backend()}, which was not asked for.")
    link_menagerie()
    jax.device_put_replicated = put_replicated

    def on_update(steps: int, make_policy: Any, params: Any) -> None:
        def walk(commands: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return jax.device_get(walker(trial, make_policy)(jax.device_get(params), commands))

        if steps:
            trial.mark(int(steps), walk)

    with contextlib.suppress(Finished):
        train.train(
            load(order, order.worlds, {}),
            **recipe(order),
            run_evals=False,
            randomization_fn=mujoco_playground.registry.get_domain_randomizer(TASK),
            wrap_env_fn=mujoco_playground.wrapper.wrap_for_brax_training,
            policy_params_fn=on_update,
        )
    trial.save()


if __name__ == "__main__":
    main()
