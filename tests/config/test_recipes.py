"""A resolved config lists what runs, for any body, and what the user states outranks the recipe."""

import pytest
import yaml
from support import config_of, plan_of, real_robot
from trained_run import refused

from rlpipe.config.changes import differences
from rlpipe.config.compose import compose
from rlpipe.config.inheritance import for_child
from rlpipe.config.recipes import conditions_of, with_cases
from rlpipe.config.sources import Sources
from rlpipe.config.validate import to_yaml
from rlpipe.errors import UserError
from rlpipe.launch.announce import describe
from rlpipe.scene import store

FALL = "task.rewards.fall.weight"
FADE = "ppo.losses.imitation.weight"


def for_body(body, *overrides, config=None):
    config = config or config_of("device=cpu", *overrides)
    return with_cases(config, conditions_of(config, body))


def test_each_body_gets_its_own_terms():
    multiped, biped, wheels = map(for_body, ("multiped", "biped", "wheels"))
    assert "foot_heading" in biped.task.rewards and "foot_heading" not in multiped.task.rewards
    assert "gait_phase" in biped.task.observations.actor.keys() - wheels.task.observations.actor
    assert biped.task.rewards["stride"].params["step_width"] == 0.5
    assert (multiped.ppo.min_std, biped.ppo.min_std) == (0.02, 0.2)
    assert not any(config.recipe.cases for config in (multiped, biped, wheels))


@pytest.mark.parametrize(
    ("body", "overrides", "imitates"),
    [
        ("multiped", [], True),
        ("biped", [], False),
        ("wheels", [], False),
        ("multiped", ["init_from=parent"], False),
        ("multiped", ["robot.control=direct"], False),
        ("multiped", ["task.actions.own._target_=rlpipe.env.actions.joint_position"], False),
        ("multiped", ["algorithm=distill", "algorithm.teacher=x"], False),
    ],
)
def test_the_scripted_gait_is_listed_only_where_it_is_copied(body, overrides, imitates):
    config = for_body(body, *overrides)
    found = config.ppo.losses, FADE in config.schedules, config.task.observations.groups
    assert (bool(found[0]), found[1], "scripted_gait" in found[2]) == (imitates,) * 3


def test_what_is_typed_outranks_a_case_and_a_schedule():
    config = for_body("biped", "ppo.min_std=0.05", "task.rewards.stride.weight=-1")
    assert config.ppo.min_std == 0.05 and "ppo.min_std" not in config.schedules
    assert config.task.rewards["stride"].weight == -1 and "ppo.gamma" in config.schedules
    assert config.task.rewards["stride"].params["step_width"] == 0.5
    assert "stride" not in for_body("biped", "task.rewards.stride=null").task.rewards
    assert not for_body("biped", "schedules={}").schedules
    assert "ppo.gamma" not in for_body("biped", "schedules.ppo.gamma=null").schedules
    for typed in ("ppo.losses.imitation=null", "ppo=default", f"{FADE}=2"):
        assert set(for_body("multiped", typed).schedules) == {FALL}
    for typed in ("task.rewards.fall=null", f"{FALL}=-5"):
        assert set(for_body("multiped", typed).schedules) == {FADE}
    assert (
        for_body("multiped", f"schedules.{FADE}.values=[3,1,0]").ppo.losses["imitation"].weight == 3
    )


def test_a_task_of_the_users_outranks_the_cases_and_can_add_its_own(tmp_path):
    (tmp_path / "task").mkdir()
    (tmp_path / "task/mine.yaml").write_text("""# @package _global_
defaults: [walking, _self_]
ppo: {gamma: 0.9}
recipe:
  cases:
    biped+cpu: {task.rewards.tilt.weight: -1}
schedules:
  task.rewards.pose.weight: {steps: [0, 10], values: [0, -1]}
""")
    config = compose(["task=mine", "device=cpu"], Sources(str(tmp_path)))
    biped, multiped = for_body("biped", config=config), for_body("multiped", config=config)
    assert biped.ppo.gamma == 0.9 and "ppo.gamma" not in biped.schedules
    assert [each.task.rewards["tilt"].weight for each in (biped, multiped)] == [-1, -25]
    assert biped.task.rewards["pose"].weight == 0
    standard = compose(["task=mine", "recipe=standard"], Sources(str(tmp_path)))
    assert standard.task.min_reward == 0 and standard.ppo.gamma == 0.9


def test_a_printed_config_keeps_its_cases(tmp_path):
    (tmp_path / "whole.yaml").write_text(to_yaml(config_of("device=cpu")))
    again = compose([], Sources(str(tmp_path), "whole"))
    assert for_body("biped", config=again) == for_body("biped")


def test_the_recipe_does_not_depend_on_the_number_of_worlds_or_epochs():
    usual, other = for_body("biped"), for_body("biped", "num_envs=1024", "ppo.epochs=9")
    assert set(differences(usual, other)) == {"num_envs", "ppo.epochs"}


def test_the_standard_recipe_has_none_of_the_aids():
    config = for_body("multiped", "recipe=standard", "task=walking_blind", "terrain=rough")
    assert not (
        config.schedules or config.ppo.losses or config.ppo.symmetry or config.ppo.ema_steps
    )
    assert "gait_phase" not in config.task.observations.actor
    assert config.sizes["cpu"].total_steps == 40_000_000


def test_a_recipe_that_a_task_does_not_have_is_refused(tmp_path):
    assert config_of("task=lift", "recipe=fast") == config_of("task=lift")
    assert "is for walking" in refused("task=lift", "recipe=standard", cwd=tmp_path)
    assert "Did you mean standard?" in refused("recipe=standrad", cwd=tmp_path)
    with pytest.raises(UserError, match="name the task"):
        compose(["recipe=standard"], frozen=config_of())
    with pytest.raises(UserError, match="Did you mean biped"):
        for_body("biped", "+recipe.cases.bipde={seed:1}")


def test_a_warm_start_goes_on_from_the_end_of_its_parents_schedules():
    child = for_child(plan_of("robot=quadruped")[0])
    assert not child.schedules and not child.ppo.losses
    assert child.task.rewards["fall"].weight == -38
    parent = plan_of("robot=humanoid")[0]
    assert (parent.ppo.min_std, for_child(parent).ppo.min_std) == (0.2, 0.02)


def test_the_config_has_the_gains_and_the_gait_that_were_inferred():
    config, folder = plan_of("robot=humanoid")
    robot, model = config.robot, store.load_spec(folder).compile()
    knee = model.actuator("left_knee").biasprm
    assert (robot.kp["left_knee"], robot.kd["left_knee"]) == (-knee[1], -knee[2])
    assert robot.gait_period == store.load_description(folder).agents[0].gait_period
    assert robot.default_pose["left_knee"] == 0.6 and "robot.kp" in config.inferred
    assert f"a gait clock of {robot.gait_period} s" in describe(config)


def test_another_robot_is_inferred_anew_and_an_edited_value_is_a_change():
    frozen = plan_of("robot=humanoid")[0]
    assert compose(["seed=1"], frozen=frozen).robot == frozen.robot
    stiffer = compose(["robot.kp=300"], frozen=frozen)
    assert (stiffer.robot.kp, stiffer.robot.kd, stiffer.robot.default_pose) == (300, None, {})
    assert all(key.startswith("robot.kp") for key in differences(frozen, stiffer))
    edited = frozen.model_copy(update={"robot": frozen.robot.model_copy(update={"height": 0.5})})
    assert list(differences(frozen, edited)) == ["robot.height"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["g1", "go1"])
def test_a_robot_by_its_path_is_the_robot_by_its_name(name, tmp_path):
    named, folder = plan_of(f"robot={name}")
    by_path, other = plan_of(*real_robot(f"unitree_{name}/scene.xml"))
    assert set(differences(named, by_path)) == {"robot.name", "robot.path", "robot.menagerie"}
    assert store.load_description(folder).agents == store.load_description(other).agents


def test_a_runs_config_alone_builds_its_robot_again(tmp_path):
    from rlpipe.prepare.folder import planned

    config, folder = plan_of("robot=humanoid")
    (tmp_path / "paper.yaml").write_text(to_yaml(config))
    with planned(compose([], Sources(str(tmp_path), "paper"))) as plan:
        assert yaml.safe_load(to_yaml(plan.config)) == yaml.safe_load(to_yaml(config))
        assert store.digest(plan.model) == store.digest(folder)
    edited = to_yaml(config).replace(f"gait_period: {config.robot.gait_period}", "gait_period: 0.9")
    (tmp_path / "paper.yaml").write_text(edited)
    with planned(compose([], Sources(str(tmp_path), "paper"))) as plan:
        assert store.load_description(plan.model).agents[0].gait_period == 0.9
