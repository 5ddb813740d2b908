"""Stored configs keep their meaning, and new ones are taken as they are."""

import tarfile

import pytest
import yaml
from support import BATCH, TESTS, config_of, env_of
from tracked_runs import finished_run
from trained_run import refused, succeeds

from rlpipe.config import migrate
from rlpipe.config.changes import differences, training_values
from rlpipe.config.compose import compose
from rlpipe.config.inheritance import kept_values
from rlpipe.config.migrate import migrate_config
from rlpipe.config.recipes import with_cases
from rlpipe.config.sources import Sources
from rlpipe.config.validate import flatten, nest, read_config, set_key, to_yaml, validate
from rlpipe.errors import UserError
from rlpipe.tracking.report import RunReport

STRIDE = "+task.rewards.stride={_target_:rlpipe.tasks.getup.upright,weight:1}"
OWN_COMMAND = {"task.commands.velocity._target_": "user_terms.forwards"}
with tarfile.open(TESTS / "released/format-2.tar.xz") as archive:
    CONFIGS = {
        file.name.split("/")[-2]: archive.extractfile(file).read()
        for file in archive
        if file.name.removeprefix("./").count("/") == 1 and file.name.endswith("/config.yaml")
    }
STEPS = 8 * 4  # of an update in those runs


def as_format_2(name, changes=None):
    """The config of a run that the release of that format made. None removes a term."""
    values = yaml.load(CONFIGS[name], yaml.CSafeLoader)
    for key, value in (changes or {}).items():
        set_key(values, key, value)
    return values


def migrated(name, changes=None, body=None):
    config = validate(migrate_config(as_format_2(name, changes)))
    return with_cases(config, [body]) if body else config


def test_trackers_get_every_value_as_the_run_has_it(tmp_path):
    run = finished_run(tmp_path / "run", {"ppo.normalize_obs": False, "ppo.ema_steps": 0})
    params = RunReport(run).params
    assert params["ppo.normalize_obs"] is False and params["ppo.ema_steps"] == 0
    assert params["network.actor._target_"] == "rlpipe.learn.networks.Mlp"


def test_compare_shows_false_and_zero(tmp_path):
    for name, switch, span in (("a", False, 0), ("b", True, 30)):
        finished_run(tmp_path / "runs" / name, {"ppo.normalize_obs": switch, "ppo.ema_steps": span})
    output = succeeds("compare", "exp_dir=runs", cwd=tmp_path)
    assert "normalize_obs=False" in output and "ema_steps=0" in output and "=None" not in output


def test_zero_in_place_of_null_is_a_change(tmp_path):
    finished_run(tmp_path / "run", {"total_steps": 3 * BATCH})
    output = refused("exp_dir=run", "task.min_reward=0", cwd=tmp_path)
    assert "task.min_reward: None -> 0" in output


@pytest.mark.slow
def test_a_reward_runs_whatever_its_name():
    env = env_of("task=getup", STRIDE, "task.events.fall.falls=4")
    assert "stride" in env.names.rewards


def test_a_current_config_is_read_as_it_was_written(tmp_path):
    config = config_of("task=getup", STRIDE, "ppo.ema_steps=5", "sizes_for=gpu", "name='1e3'")
    (file := tmp_path / "config.yaml").write_text(to_yaml(config))
    assert read_config(file) == config and config.name == "1e3"
    file.write_text(to_yaml(config).replace("  ema_steps: 5\n", ""))
    with pytest.raises(UserError, match=r"ppo\.ema_steps: is missing"):
        read_config(file)
    file.write_text(to_yaml(config).replace("format: 3", "format: 99"))
    with pytest.raises(UserError, match="newer rlpipe"):
        read_config(file)


@pytest.mark.parametrize("task", ["cartpole", "reach", "lift", "push", "sumo"])
def test_a_stored_config_gets_the_added_keys_and_keeps_its_task(task):
    stored, today = migrated(task), config_of(f"task={task}", "task.episode_s=1")
    changed = {key for key in differences(stored, today) if key.startswith("task.")}
    if task == "lift":  # it keeps the heights that it was trained with
        changed.remove("task.commands.goal.height")
        assert stored.model_dump()["task"]["commands"]["goal"]["height"] == [0.05, 0.3]
    assert changed <= {"task.opponent.league_size"} and not stored.schedules
    assert (stored.ppo.grad_clip, stored.network.activation) == ("separate", "elu")
    values = as_format_2(task, {"sizes_for": "gpu"})
    assert migrate_config(values)["sizes_for"] == "gpu" and "format" not in values


@pytest.mark.parametrize(
    ("changes", "collisions"),
    [
        ({}, "feet"),
        ({"robot.collisions": "floor"}, "floor"),
        ({"task.collisions": "floor"}, "floor"),
        ({"robot.self_collisions": True}, "all"),
        ({"robot.self_collisions": True, "physics.engine": "mjx"}, "feet"),
        ({"task.collisions": "all", "physics.engine": "mjx"}, "floor"),
    ],
)
def test_a_stored_config_states_the_collisions_that_it_ran_with(changes, collisions):
    assert migrated("walking_blind", changes).robot.collisions == collisions


def test_a_stored_config_loses_what_did_not_run():
    assert "stride" not in migrated("getup").task.rewards
    assert "caution" not in migrated("sumo").task.rewards  # it had no refine_after
    assert "stumble" not in migrated("walking", {"task.events.push": None}).task.events
    no_command = {"task.commands.velocity": None, "task.observations.actor.command": None}
    config = migrated("walking", no_command)
    task = config.task
    assert "contact_timing" in task.rewards and "velocity_error" not in task.rewards
    assert "hint" not in task.observations.groups and not config.ppo.losses
    assert task.observations.actor["gait_phase"].gate is None
    own = {"task.rewards.stride._target_": "user_terms.constant", "task.commands.velocity": None}
    assert "stride" in migrated("walking", own).task.rewards


@pytest.mark.parametrize(
    ("key", "by_update"),
    [
        ("ppo.gamma", {599: 0.9, 600: 0.95}),
        ("ppo.gae_lambda", {599: 0.85, 600: 0.925}),
        ("ppo.target_kl", {599: 0.04, 600: 0.02, 1499: 0.02, 1500: 0.01}),
        ("ppo.min_std", {1499: 0.2, 1500: 0.02}),
        ("task.rewards.caution.weight", {600: 0, 1200: -10, 2400: -30, 9000: -30}),
        ("ppo.losses.from_hint.weight", {0: 1.5, 75: 1.5 / 4, 150: 0, 900: 0}),
    ],
)
def test_the_stages_of_a_stored_run_are_schedules(key, by_update):
    schedule = migrated("walking").schedules[key]
    found = {update: schedule.plain(update * STEPS) for update in by_update}
    assert found == pytest.approx(by_update)


def test_a_stored_run_has_the_terms_that_its_body_had():
    biped, multiped, wheels = (migrated("walking", body=b) for b in ("biped", "multiped", "wheels"))
    assert biped.ppo.ema_steps == 100 * STEPS and "braking" not in biped.task.rewards
    assert set(biped.task.rewards) ^ set(multiped.task.rewards) == {
        "foot_heading",
        "scuffing",
        "leap",
    }
    assert biped.task.rewards["stride"].weight == 2 * multiped.task.rewards["stride"].weight == -4
    assert biped.task.rewards["stride"].params == {
        "fades_below": None,
        "step_width": 0.5,
        "rests": True,
    }
    assert list(multiped.ppo.losses) == ["from_hint"] and not biped.ppo.losses
    assert "stumble" in multiped.task.events and "stumble" not in biped.task.events
    assert "gait_phase" not in wheels.task.observations.actor
    assert wheels.task.rewards["contact_timing"].params == {"rests": True, "stepping": False}
    assert not migrated("walking", {"init_from": "parent"}, "multiped").ppo.losses


def test_a_stored_air_time_earns_what_it_earned():
    term = {"_target_": "rlpipe.tasks.walking.air_time", "weight": 0.2}
    assert migrated("walking", {"task.rewards.air": term}).task.rewards["air"].weight == 0.2 / 0.02


def test_a_stored_command_of_the_users_gets_only_the_arguments_that_it_takes():
    from rlpipe.env.terms import bind

    stored = migrated("walking", OWN_COMMAND).task.commands["velocity"]
    assert set(bind("velocity", stored, 2).config.params) == {"vx", "vy", "yaw"}
    typed = config_of(*(f"{key}={value}" for key, value in OWN_COMMAND.items()))
    with pytest.raises(UserError, match="no parameter standing"):
        bind("velocity", typed.task.commands["velocity"], 2)


@pytest.mark.parametrize("name", ["cartpole_blind", "walking"])
def test_a_whole_config_as_the_top_file_is_migrated(tmp_path, name):
    (tmp_path / "best.yaml").write_bytes(CONFIGS[name])
    assert compose([], Sources(str(tmp_path), "best")) == migrated(name)


def test_one_line_adds_a_key_an_argument_or_a_former_default(monkeypatch):
    added = {"sizes.*.new": 1, "rlpipe.tasks.walking.tipped:new": 2}
    monkeypatch.setitem(migrate.ADDED, 3, migrate.ADDED[3] | added)
    monkeypatch.setitem(migrate.RETUNED, 3, {"robot.substeps": [4], "robot.margin": [7]})
    values = migrate_config(as_format_2("walking"))
    new = {"sizes.cpu.new": 1, "sizes.gpu.new": 1, "task.terminations.tipped.new": 2}
    assert {key: value for key, value in flatten(values).items() if key.endswith(".new")} == new
    kept = kept_values(values, 2)
    assert kept.items() >= {"task.terminations.tipped.new": 2, "robot.substeps": 4}.items()
    assert not {"robot.margin", "sizes.cpu.new"} & kept.keys() and kept_values(values, 3) == {}


def test_dotted_keys_survive_nesting():
    values = training_values(config_of("robot.kp={hip:1,hip.*:2,.*_knee:3}"))
    assert flatten(nest(values)) == values
