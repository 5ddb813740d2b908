"""A run learns from mirror images only if its robot, scenery and terms all mirror."""

import copy

import mujoco
import numpy as np
import pytest
from support import ROBOTS, TESTS, config_of, plan_of, require, scene_of

from rlpipe.config.compose import compose
from rlpipe.config.inheritance import for_child
from rlpipe.config.validate import updated
from rlpipe.prepare import symmetry
from rlpipe.prepare.folder import planned, prepare
from rlpipe.robots.geometry import posed
from rlpipe.robots.robot import Robot
from rlpipe.runs.folder import RunFolder
from rlpipe.scene import store
from rlpipe.scene.asymmetry import asymmetry
from rlpipe.scene.reflection import Reflection

CLOCK = "+task.observations.critic.clock={_target_:user_terms.clock}"
RANDOMIZE = "_target_:rlpipe.env.events.randomize,mode:reset"
RAMP = "_target_:rlpipe.env.curricula.by_steps,until:1e5,key:task.commands.velocity"
PACK = "shape:sphere,size:0.03,mass:4,attach_to:trunk"
WALL = "shape:box,size:[1,0.1,0.3],motion:fixed"
FITTED = "robot.randomization={damping:{FL_knee:[0.9,1.1],FR_knee:[1.4,1.6]}}"


def settled(robot, *overrides):
    model = plan_of(robot)[1]
    config, description = config_of(robot, *overrides), store.load_description(model)
    config, remarks = symmetry.with_symmetry(config, description, model)
    return config.ppo.symmetry, "\n".join(remarks)


def term(section, name, function, **params):
    listed = "".join(f",{key}:{value}" for key, value in params.items())
    return f"+task.{section}.{name}={{_target_:sided_terms.{function}{listed}}}"


@pytest.fixture
def no_process(monkeypatch):
    monkeypatch.setattr(symmetry, "_ask_process", lambda *_: pytest.fail("it started a process"))


@pytest.mark.parametrize(
    "overrides",
    [
        ["robot=humanoid"],
        ["robot=humanoid", "realism=hardware"],
        ["robot=quadruped", "task=walking_blind"],
        ["robot=quadruped", "task=getup"],
        ["robot=quadruped", "task.rewards.tilt.weight=-3", "task.events.push.speed=2"],
        ["robot=quadruped", "task.rewards.bounce=null", "terrain=rough"],
    ],
)
def test_the_shipped_tasks_mirror_without_a_process_or_a_remark(no_process, overrides):
    assert settled(*overrides) == (True, "")


@pytest.mark.parametrize(
    ("override", "value", "reason"),
    [
        ("ppo.symmetry=false", False, ""),
        ("network=gru", False, "network=mlp"),
        (CLOCK, False, "critic.clock.mirror is not set"),
    ],
)
def test_the_setup_can_rule_it_out(no_process, override, value, reason):
    found, remark = settled("robot=humanoid", override)
    assert found is value and reason in remark and bool(remark) == bool(reason)


def test_the_user_s_own_choice_is_not_tested(no_process):
    one_sided = "task.commands.velocity.vy=[0,1]"
    assert settled("robot=quadruped", one_sided, "ppo.symmetry=true") == (True, "")


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ([f"task.scene.pack={{{PACK},pos:[0,0.1,0.1]}}"], "cm to the left"),
        (
            ["robot.effort_limit={FL_knee:20}", "robot.kd=0.6"],
            "torque limit differs between FL_knee and FR_knee",
        ),
        (["robot.joints=[.L_.*]"], "joints do not mirror"),
        ([f"task.scene.wall={{{WALL},pos:[0,1,0.3]}}"], "'wall' has no mirror image"),
        ([f"task.scene.pack={{{PACK},pos:[0,0,0.1]}}"], None),
        ([f"task.scene.{n}={{{WALL},pos:[0,{y},0.3]}}" for n, y in (("a", 1), ("b", -1))], None),
        (["task.scene.ball={shape:sphere,size:0.1,pos:[1,0,0.1]}"], None),
        (["robot.damping={FL_knee:1,FR_knee:1.5}", FITTED], None),
        (["robot.damping={FL_knee:1,FR_knee:3}"], "damping differs"),
    ],
)
def test_a_lopsided_robot_or_scene_goes_without(no_process, overrides, reason):
    with planned(config_of("device=cpu", "robot=quadruped", *overrides)) as plan:
        said = [remark for remark in plan.remarks if "mirror" in remark]
        assert plan.config.ppo.symmetry is plan.config.ppo.equivariant is (reason is None)
        assert [reason in remark for remark in said] == ([True] if reason else [])


@pytest.mark.parametrize(
    ("kind", "name", "field", "column", "factor", "reason"),
    [
        ("body", "RL_calf", "mass", 0, 2, "masses or inertias"),
        ("body", "FR_thigh", "inertia", slice(None), 10, "masses or inertias"),
        ("joint", "RL_knee", "armature", 0, 3, "masses or inertias"),
        ("joint", "RL_knee", "range", 0, 0.8, "range or the default angle"),
        ("joint", "RL_knee", "damping", 0, 5, "damping"),
        ("actuator", "RL_knee", "biasprm", 1, 0.8, "stiffness"),
        ("actuator", "RL_knee", "forcerange", 1, 0.85, "torque limit"),
        ("geom", "FL_foot", "friction", 0, 0.5, "soles' friction"),
        ("geom", "FL_foot", "size", 0, 1.6, "soles' shapes"),
        ("body", "RL_calf", "mass", 0, 1.03, None),
        ("actuator", "RL_knee", "forcerange", 1, 0.98, None),
    ],
)
def test_each_property_of_one_leg_counts(kind, name, field, column, factor, reason):
    robot = scene_of("robot=quadruped", "robot.kp=model").robots[0]
    model = copy.copy(robot.model)
    getattr(getattr(model, kind)(name), field)[column] *= factor
    found = asymmetry(Robot(model, robot.info))
    assert found is None if reason is None else reason in found


def test_mirrored_poses_put_the_bodies_at_mirrored_places():
    mirror = Reflection(scene_of("robot=humanoid").robots[0])
    step = np.random.default_rng(0).uniform(-1, 1, mirror.model.nv)
    own, other = (posed(mirror.model, mirror.pose(s)) for s in (step, step @ mirror.velocities))
    for left in ("left_foot", "left_forearm"):
        image = other.body(left.replace("left", "right")).xipos
        np.testing.assert_allclose(own.body(left).xipos * [1, -1, 1], image, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["go1", "g1", "go2/go2.xml", "hunter/hunter.urdf"])
def test_real_robots_keep_their_symmetry(no_process, robot):
    file = ROBOTS.with_name("public_robots") / robot
    require(file.parent.exists() and ROBOTS.exists(), "needs the robot files in ../shared")
    typed = ["robot=custom", f"robot.path={file}"] if "/" in robot else [f"robot={robot}"]
    assert plan_of(*typed)[0].ppo.symmetry


def test_the_balanced_model_has_mirrored_accelerations():
    robot = scene_of("robot=quadruped").robots[0]
    model = copy.copy(robot.model)
    model.body("FL_calf").mass *= 1.1
    model.body("trunk").ipos[1], model.body("trunk").sameframe = 0.003, 0
    mirror = Reflection(Robot(model, robot.info))
    step = np.random.default_rng(0).uniform(0, 0.3, model.nv) + np.eye(model.nv)[2]

    def gap(model):
        own, other = (posed(model, mirror.pose(s)) for s in (step, step @ mirror.velocities))
        for data in (own, other):
            data.ctrl[:] = model.key("home").ctrl
            mujoco.mj_forward(model, data)
        return np.abs(own.qacc @ mirror.velocities - other.qacc).max()

    assert gap(mirror.balanced_model()) < 1e-3 < 1 < gap(model)


def verdict(*overrides, model_of=("robot=quadruped",), only=None):
    """The verdict on all terms, or on those whose key has the word `only`."""
    from rlpipe.env.symmetry.asymmetry import asymmetry as of_terms

    config = config_of(*model_of, *overrides)
    sections = {name: getattr(config.task, name) for name in symmetry.SECTIONS}
    keys = [f"task.{section}.{name}" for section, terms in sections.items() for name in terms]
    skipped = [key for key in keys if only and only not in key]
    return of_terms(config.environment, ["actor", "critic"], plan_of(*model_of)[1], skipped)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model_of",
    [
        ("robot=quadruped", "terrain=stairs", "realism=hardware"),
        ("robot=humanoid",),
        ("robot=quadruped", "task=getup"),
    ],
)
def test_every_shipped_term_mirrors(model_of):
    terrains = "terrain/parts/uneven", "terrain/parts/steps"
    assert ("recipe/fast", "task/getup", *terrains, "realism/hardware") == symmetry.SHIPPED
    assert verdict(model_of=model_of) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "only", "reason"),
    [
        (["task.commands.velocity.yaw=[-0.8,1]"], "commands", "asks for one side"),
        (["task.commands.velocity.vx=[0,1]"], "commands", None),
        (
            ["schedules.task.commands.velocity.vy={steps:[0,9],values:[[-1,1],[0,1]]}"],
            "commands",
            "one side",
        ),
        (
            [f"+task.curriculum.c={{{RAMP}.vy,start:[0,0.2],end:[-0.5,0.5]}}"],
            "commands",
            "one side",
        ),
        (
            [term("rewards", "mine", "foot_lift", weight=0.01, foot=0)],
            "mine",
            "rewards.mine changes",
        ),
        (
            [term("rewards", f"mine{n}", "foot_lift", weight=1, foot=n) for n in (0, 1)],
            "mine",
            None,
        ),
        ([term("terminations", "mine", "rolled_left")], "mine", "terminations.mine changes"),
        (
            [term("observations.critic", "mine", "speed", axis=1, mirror="same")],
            "mine",
            "as `mirror",
        ),
        ([term("events", "mine", "shove", mode="reset", low=0, high=1)], "mine", "changes qvel"),
        ([term("events", "mine", "side_wind", mode="step")], "mine", "changes xfrc_applied"),
        (
            [f"+task.events.mine={{{RANDOMIZE},field:body_mass,names:FL_calf,range:[0.5,1.5]}}"],
            "mine",
            "body_mass",
        ),
        (
            [f"+task.events.mine={{{RANDOMIZE},field:dof_damping,names:F._knee,range:[1,3]}}"],
            "mine",
            None,
        ),
    ],
)
def test_a_one_sided_term_is_named(overrides, only, reason):
    found = verdict(*overrides, only=only)
    assert found is None if reason is None else reason in found


@pytest.mark.slow
def test_the_launcher_has_a_user_s_terms_tested(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS))
    assert settled("robot=quadruped", term("rewards", "mine", "feet_lift", weight=1)) == (True, "")
    found, remark = settled("robot=quadruped", term("rewards", "mine", "speed", weight=1, axis=1))
    assert found is False and "task.rewards.mine changes when left and right are swapped" in remark


def test_a_child_run_is_tested_anew():
    child = compose([], frozen=for_child(plan_of("robot=quadruped")[0]))
    assert child.ppo.symmetry is None


def test_an_accepted_change_that_breaks_the_symmetry_ends_it(tmp_path):
    run, asked = RunFolder(tmp_path), config_of("robot=quadruped", "device=cpu")
    assert prepare(asked, run).ppo.symmetry
    run.metrics_file.write_text('{"step": 6144}\n')
    for limit, kept in ((30, True), ({"FL_knee": 20}, False)):
        changed = updated(asked, {"robot.effort_limit": limit, "accept_changes": True})
        assert prepare(changed, run).ppo.symmetry is kept
