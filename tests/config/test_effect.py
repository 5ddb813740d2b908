"""An override that is typed takes effect, or is refused."""

import pytest
import yaml
from support import config_of
from trained_run import refused

from rlpipe.config.compose import compose
from rlpipe.config.effect import require_effect
from rlpipe.config.sources import CONF, Sources


def sources_with(folder, top=None, **files):
    for name, text in files.items():
        file = folder / f"{name.replace('__', '/')}.yaml"
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
    return Sources(str(folder), top)


def test_an_empty_mapping_empties():
    assert config_of().network.emphasis
    for typed in ("network.emphasis={}", "network={emphasis:{}}"):
        assert config_of(typed).network.emphasis == {}
    assert config_of("network.emphasis={}", "network.emphasis.command=2").network.emphasis == {
        "command": 2
    }
    assert config_of("network.emphasis.command=null").network.emphasis == {"gait_phase": 3}
    task = config_of("task.events={}", "task.observations.scripted_gait={}").task
    assert task.events == {} and "scripted_gait" not in task.observations.groups
    assert compose(["network.emphasis={}"], frozen=config_of()).network.emphasis == {}


def test_ppo_default_gives_the_values_of_its_file():
    wanted = yaml.safe_load((CONF / "ppo/default.yaml").read_text())
    assert config_of("task=walking", "ppo=default").to_dict()["ppo"] == wanted
    assert config_of("ppo.epochs=9", "ppo=default").ppo.epochs == 9


def test_a_choice_of_the_users_outranks_the_task_in_what_it_states(tmp_path):
    sources = sources_with(
        tmp_path,
        ppo__patient="defaults: [default, _self_]\ngamma: 0.995\n",
        robot__fine="defaults: [quadruped, _self_]\nsubsteps: 16\n",
        robot__checked="defaults: [quadruped, _self_]\nsubsteps: 4\n",  # as `check` writes it
    )
    config, usual = (
        compose(["task=getup", "ppo=patient", "robot=fine"], sources),
        config_of("task=getup"),
    )
    assert (config.ppo.gamma, config.robot.substeps) == (0.995, 16)
    assert config.ppo.gae_lambda == usual.ppo.gae_lambda == 0.9
    assert compose(["task=getup", "robot=checked"], sources).robot.substeps == 8
    assert config_of("task=getup", "robot=custom", "robot.path=x").robot.substeps == 8


def test_a_built_in_choice_outranks_a_file_in_what_it_names(tmp_path):
    mine = """
physics: {engine: mjx, threads: 3}
terrain: {kind: rough}
tracking: {enabled: false}
network: {actor: {_target_: rlpipe.learn.networks.Gru, carry_size: 5}, actor_layers: [7]}
"""
    choices = ["physics=native", "terrain=flat", "tracking=mlflow", "network=mlp"]
    config = compose(choices, sources_with(tmp_path, "mine", mine=mine))
    assert (config.physics.engine, config.terrain.kind) == ("native", "flat")
    assert config.tracking.enabled and config.network.actor == config_of().network.actor
    assert (config.physics.threads, config.network.actor_layers) == (3, [7])
    assert config.network.emphasis == config_of().network.emphasis


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        (["ppo.normalize_obs=false", "ppo.normalize_steps=9"], "ppo.normalize_obs=true"),
        (["ppo.clip=0.1", "schedules.ppo.clip={steps:[0],values:[0.3]}"], "schedules.ppo.clip"),
        (["ppo.schedule=linear", "schedules.ppo.target_kl={steps:[0],values:[1]}"], "adaptive"),
        (["ppo.equivariant=true"], "ppo.symmetry=true"),
        (["ppo.schedule=constant", "ppo.target_kl=0.1"], "adaptive"),
        (["-m", "terrain.max_step=0.1,0.2"], "terrain=rough"),
        (["algorithm=distill", "algorithm.teacher=x", "ppo.lr=0.1"], "algorithm.lr"),
        (["num_envs=64", "sizes.cpu.num_envs=32"], "num_envs is set, to 64"),
        (["total_steps=64", "robot.steps_factor=2"], "total_steps is set"),
        (["task=sumo", "task.opponent.run=x"], "task.opponent.kind=run"),
        (["+algorithm.rollout_steps=8"], "ppo.rollout_steps"),
        (["search.seeds=3"], "search=optuna"),
        (["task.clip_fps=30"], "task.clip=FILE"),
        (["network.emphasis.velocty=2"], "velocity?"),
        (["task.withheld=[velocty]"], "velocity?"),
        (["task.observations.actor.position.gate_speed=1"], "no gate"),
        (["-m", "search=optuna", "terrain.max_step=interval(0,1)"], "terrain=rough"),
    ],
)
def test_a_key_without_effect_is_refused(tmp_path, typed, words):
    output = refused("task=cartpole", *typed, cwd=tmp_path)
    assert "would have no effect" in output and words in output
    assert not list(tmp_path.iterdir())


def test_a_key_needs_an_effect_in_only_one_trial():
    configs = [config_of(f"ppo.schedule={schedule}") for schedule in ("constant", "adaptive")]
    assert require_effect(["ppo.target_kl", "ppo.ema_steps", "network.emphasis"], configs) is None
