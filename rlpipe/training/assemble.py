"""From a config and a stored model to the objects that train and act."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from rlpipe.config.schema import Config
from rlpipe.config.sizing import require_multiple
from rlpipe.env import curricula
from rlpipe.env.env import Env
from rlpipe.env.mirror import mirror_maps
from rlpipe.env.terms import bind, bind_all, describe, import_target
from rlpipe.errors import UserError, suggest
from rlpipe.physics.engines import make_engine
from rlpipe.ppo.policy import Networks, Policy
from rlpipe.robots.scene import open_scene
from rlpipe.training.arena import Arena
from rlpipe.training.iteration import Trainer

Rival = tuple[Networks, Policy]


def make_env(
    config: Config,
    model: Path,
    mesh: Mesh | None = None,
    over_worlds: Callable[..., Any] = jax.vmap,
) -> Env:
    scene = open_scene(model, config)
    curricula.check_keys(config.task)
    engine = make_engine(scene, config, mesh)
    return Env(config.task, scene, engine, config.guards, over_worlds)


def make_networks(config: Config, action_size: int) -> Networks:
    network = config.network
    assert network.actor_layers and network.critic_layers
    module = import_target("network.actor", network.actor.target)
    try:
        layers = tuple(network.actor_layers)
        actor = module(action_size=action_size, layers=layers, **network.actor.params)
    except TypeError as error:
        raise UserError(
            f"network.actor: {describe(error)}\n"
            "An actor is a Flax module with the attributes action_size and layers."
        ) from None
    return Networks(actor, tuple(network.critic_layers), config.xla.matmul_precision)


def make_arena(config: Config, env: Env, networks: Networks, rival: Rival | None) -> Arena:
    opponent = config.task.opponent
    if opponent is None or opponent.kind == "shared":
        return Arena(env)
    if opponent.win not in env.causes:
        raise UserError(
            f"task.opponent.win: no such termination. {suggest(opponent.win, env.causes)}"
        )
    if rival:
        return Arena(env, rival=rival[0])
    script = bind("task.opponent.script", opponent.script)
    if opponent.kind == "scripted":
        return Arena(env, script)
    return Arena(env, script, networks, opponent.scripted_share)


def make_trainer(config: Config, env: Env, rival: Rival | None = None, devices: int = 1) -> Trainer:
    networks = make_networks(config, env.action_size)
    worlds, opponent = config.worlds, config.task.opponent
    require_multiple(worlds, devices, f"the worlds do not divide among {devices} devices")
    if networks.carry_size:
        reason = "a recurrent network learns from whole worlds, which must divide into"
        require_multiple(worlds, config.ppo.minibatches, f"{reason} ppo.minibatches")
        if config.ppo.symmetry:
            raise UserError("ppo.symmetry needs network=mlp: a carry has no mirror image.")
    if opponent and opponent.kind == "league":
        reason = "the worlds do not divide among task.opponent.league_size slots"
        require_multiple(worlds, opponent.league_size, reason)
    return Trainer(
        config,
        make_arena(config, env, networks, rival),
        networks,
        bind_all("curriculum", config.task.curriculum, positional=2),
        mirror_maps(env) if config.ppo.symmetry else None,
        rival[1] if rival else None,
    )
