from types import SimpleNamespace

import mujoco
import numpy as np
import pytest
from support import TESTS, config_of, plan_of, real_robot

from rlpipe.prepare.folder import prepare
from rlpipe.prepare.resolve import resolve
from rlpipe.robots import geometry
from rlpipe.runs import checkpoints
from rlpipe.runs.folder import RunFolder
from rlpipe.scene import store

QUADRUPED = TESTS.parent / "tasks/models/quadruped.xml"


def test_the_command_that_began_a_biped_s_run_resumes_it(tmp_path):
    run, asked = RunFolder(tmp_path), config_of("robot=humanoid", "device=cpu")
    begun = prepare(asked, run)
    run.metrics_file.write_text('{"step": 6144}\n')
    assert begun.ppo.symmetry and begun.steps > asked.sizes["cpu"].total_steps
    assert prepare(asked, run) == begun


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "parent", "equivariant"),
    [
        ([], None, True),
        (["ppo.symmetry=false"], None, False),
        (["network=gru"], None, False),
        (["network.critic._target_=user_terms.clock"], None, False),
        ([], ["ppo.symmetry=true", "ppo.equivariant=true"], True),
        ([], ["ppo.symmetry=true", "ppo.equivariant=false"], False),
        ([], ["ppo.symmetry=false", "ppo.equivariant=true"], False),
    ],
)
def test_networks_are_equivariant_where_they_can_be(overrides, parent, equivariant, monkeypatch):
    description = store.load_description(model := plan_of("robot=quadruped")[1])
    if parent:
        saved = SimpleNamespace(notes={"config": config_of(*parent).to_dict()})
        monkeypatch.setattr(checkpoints, "find", lambda *_, **__: saved)
    config = config_of(*overrides, *(["init_from=parent"] if parent else []))
    config = resolve(config, description, model)[0]
    assert config.ppo.equivariant is equivariant


def test_legs_without_rotor_inertia_get_twice_the_damping(tmp_path):
    def seconds(armature):
        spec = mujoco.MjSpec.from_file(str(QUADRUPED))
        for joint in spec.joints[1:]:
            joint.armature = armature
        (file := tmp_path / f"{armature}.xml").write_text(spec.to_xml())
        typed = (
            "robot=custom",
            f"robot.path={file}",
            "robot.leg_damping_s=0.1",
            "robot.damping=model",
        )
        bias = store.load_spec(plan_of(*typed)[1]).compile().actuator_biasprm
        return bias[:, 2] / bias[:, 1]

    assert seconds(0.01) == pytest.approx(0.1, rel=0.01)
    assert seconds(0) == pytest.approx(0.2, rel=0.01)


@pytest.mark.parametrize(("robot", "kp"), [("quadruped", 6 / 0.3), ("humanoid", 6 / 0.3)])
def test_weak_motors_cap_a_legs_stiffness(robot, kp):
    folder = plan_of(f"robot={robot}", "robot.kp=null", "robot.effort_limit=6")[1]
    model, info = store.load_spec(folder).compile(), store.load_description(folder).agents[0]
    assert [model.actuator(name).gainprm[0] for name in info.actuators] == [kp] * len(info.joints)


def test_a_biped_steps_faster_for_its_size_and_has_more_damping():
    biped, multiped = (plan_of(f"robot={name}")[0].robot for name in ("humanoid", "quadruped"))
    assert biped.gait_period == round(0.485 * biped.height ** (1 / 3), 2)
    assert multiped.gait_period == round(0.61 * multiped.height ** (1 / 3), 2)
    assert biped.kd["left_knee"] == pytest.approx(0.045 * biped.kp["left_knee"], rel=0.02)


@pytest.mark.slow
def test_legs_that_bend_backwards_stand_crouched_on_flat_feet():
    """Cassie's knees reach their limit well before its legs are straight, and its foot is askew."""
    config, folder = plan_of(*real_robot("../public_robots/cassie_urdf/cassie.urdf"))
    model = store.load_spec(folder).compile()
    data = geometry.posed(model, model.key("home").qpos)
    assert 0.8 <= config.robot.height <= 1.0
    for name in ("thigh_joint_left", "ankle_joint_left", "toe_joint_left"):
        assert np.abs(model.joint(name).range - data.joint(name).qpos).min() > 0.45
    assert data.geom("left_toe_geom_0").xmat[8] == pytest.approx(0, abs=0.03)  # the cylinder's axis
