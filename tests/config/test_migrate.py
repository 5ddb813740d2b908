"""Stored configs keep their meaning, and new ones are taken as they are."""

import pytest
import yaml
from support import BATCH, config_of, env_of
from tracked_runs import finished_run
from trained_run import refused, succeeds

from rlpipe.config import migrate
from rlpipe.config.changes import differences, training_values
from rlpipe.config.compose import compose
from rlpipe.config.inheritance import kept_values
from rlpipe.config.migrate import migrate_config
from rlpipe.config.sources import Sources
from rlpipe.config.validate import flatten, nest, read_config, to_yaml, validate
from rlpipe.errors import UserError
from rlpipe.runs.report import RunReport

STRIDE = "+task.rewards.stride={_target_:rlpipe.tasks.getup.upright,weight:1}"
SHARES = {"standing": 0.15, "corners": 0.25, "swerves": 0.65, "stops": 0.25, "reversals": 0.5}
AS_THEN = ["robot.collisions=feet", "robot.damping=model", "robot.self_collisions=false"]
OWN_COMMAND = [
    "task.commands.velocity._target_=user_terms.forwards",
    *(f"task.commands.velocity.{name}={share}" for name, share in SHARES.items()),
]


def as_format_2(*overrides):
    values = config_of(*overrides).to_dict()
    del values["format"], values["sizes_for"], values["physics"]["deterministic"]
    del values["compare"], values["export"], values["robot"]["damping"], values["task"]["scores"]
    del values["task"]["tests"]
    values["robot"]["self_collisions"] = bool(values["robot"]["self_collisions"])
    values["task"]["commands"].get("velocity", {}).update(SHARES)
    return values


def migrated(*overrides):
    return validate(migrate_config(as_format_2(*overrides)))


def test_trackers_get_every_value_as_the_run_has_it(tmp_path):
    params = RunReport(finished_run(tmp_path / "run", {"ppo.hint": False, "ppo.caution": 0})).params
    assert params["ppo.hint"] is False and params["ppo.caution"] == 0
    assert params["network.actor._target_"] == "rlpipe.learn.networks.Mlp"


def test_compare_shows_false_and_zero(tmp_path):
    for name, hint, caution in (("a", False, 0), ("b", True, 30)):
        finished_run(tmp_path / "runs" / name, {"ppo.hint": hint, "ppo.caution": caution})
    output = succeeds("compare", "exp_dir=runs", cwd=tmp_path)
    assert "hint=False" in output and "caution=0" in output and "=None" not in output


def test_switching_the_hint_off_is_a_change(tmp_path):
    finished_run(tmp_path / "run", {"ppo.hint": None, "total_steps": 3 * BATCH})
    assert "ppo.hint: None -> False" in refused("exp_dir=run", "ppo.hint=false", cwd=tmp_path)


@pytest.mark.slow
def test_a_reward_runs_whatever_its_name():
    env = env_of("task=getup", STRIDE, "task.events.fall.falls=4")
    assert "stride" in env.names.rewards


def test_a_current_config_is_read_as_it_was_written(tmp_path):
    config = config_of("task=getup", STRIDE, "ppo.caution=5", "sizes_for=gpu", "name='1e3'")
    (file := tmp_path / "config.yaml").write_text(to_yaml(config))
    assert read_config(file) == config and config.name == "1e3"
    file.write_text(to_yaml(config).replace("  caution: 5.0\n", ""))
    with pytest.raises(UserError, match=r"ppo\.caution: is missing"):
        read_config(file)
    file.write_text(to_yaml(config).replace("format: 3", "format: 99"))
    with pytest.raises(UserError, match="newer rlpipe"):
        read_config(file)


def test_a_stored_config_gets_the_added_keys_and_nothing_else():
    assert migrated("task=walking") == config_of("task=walking", *AS_THEN)
    for task in ("cartpole", "reach", "lift", "push", "sumo"):
        assert migrated(f"task={task}") == config_of(f"task={task}")
    stored = as_format_2("task=walking") | {"sizes_for": "gpu"}
    assert migrate_config(stored)["sizes_for"] == "gpu" and "format" not in stored


@pytest.mark.parametrize(
    ("overrides", "collisions"),
    [
        (["robot.collisions=floor"], "floor"),
        (["task.collisions=floor"], "floor"),
        (["robot.self_collisions=true"], "all"),
        (["robot.self_collisions=true", "physics=mjx"], "feet"),
        (["task.collisions=all", "physics=mjx"], "floor"),
    ],
)
def test_a_stored_config_states_the_collisions_that_it_ran_with(overrides, collisions):
    assert migrated(*overrides).robot.collisions == collisions


def test_a_stored_config_loses_what_did_not_run():
    stored = migrated("task=getup", STRIDE, "ppo.caution=5")
    assert not differences(stored, config_of("task=getup", *AS_THEN))
    assert migrated("ppo.caution=5").ppo.caution == 5  # walking has a refine_after
    assert "stumble" not in migrated("task.events.push=null").task.events
    task = migrated("task.commands.velocity=null", "task.observations.actor.command=null").task
    assert "contact_timing" in task.rewards and "velocity_error" not in task.rewards
    assert "hint" not in task.observations.groups
    assert task.observations.actor["gait_phase"].gate is None
    own = "task.rewards.stride._target_=user_terms.constant"
    assert "stride" in migrated("task.commands.velocity=null", own).task.rewards


def test_a_stored_command_of_the_users_gets_only_the_arguments_that_it_takes():
    from rlpipe.env.terms import bind

    stored = migrated(*OWN_COMMAND).task.commands["velocity"]
    assert set(bind("velocity", stored, 2).config.params) == {"vx", "vy", "yaw"}
    with pytest.raises(UserError, match="no parameter standing"):
        bind("velocity", config_of(*OWN_COMMAND).task.commands["velocity"], 2)


def test_a_whole_config_as_the_top_file_is_migrated(tmp_path):
    values = as_format_2("task=cartpole", "ppo.caution=5")
    values["network"]["actor"]["_target_"] = "rlpipe.ppo.networks.Mlp"
    (tmp_path / "best.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    assert compose([], Sources(str(tmp_path), "best")) == config_of("task=cartpole")


def test_one_line_adds_a_key_an_argument_or_a_former_default(monkeypatch):
    added = {"sizes.*.new": 1, "rlpipe.tasks.walking.tipped:new": 2}
    monkeypatch.setitem(migrate.ADDED, 3, added)
    monkeypatch.setitem(migrate.RETUNED, 3, {"ppo.epochs": [7], "ppo.minibatches": [7]})
    values = migrate_config(as_format_2("ppo.epochs=7", "ppo.minibatches=2"))
    new = {"sizes.cpu.new": 1, "sizes.gpu.new": 1, "task.terminations.tipped.new": 2}
    assert {key: value for key, value in flatten(values).items() if key.endswith(".new")} == new
    assert kept_values(values, 2, []) == {"task.terminations.tipped.new": 2, "ppo.epochs": 7}
    assert kept_values(values, 2, ["ppo.epochs"]) == {"task.terminations.tipped.new": 2}
    assert kept_values(values, 3, []) == {}


def test_dotted_keys_survive_nesting():
    values = training_values(config_of("robot.kp={hip:1,hip.*:2,.*_knee:3}"))
    assert flatten(nest(values)) == values
