"""Observation groups, action terms and commands with state."""

import mujoco
import numpy as np
import onnxruntime
import pytest
from support import TINY, env_of, plan_of, play, quick, trainer_of

from rlpipe.errors import UserError
from rlpipe.evaluate.policies import Policy
from rlpipe.export.bundle import export
from rlpipe.learn.algorithm import Algorithm
from rlpipe.training.programs import seed_key

ACTIONS = "_target_:rlpipe.env.actions"
GRIPPER = """<mujoco><worldbody><body name="palm"><geom size="0.01"/>
<body name="finger"><joint name="slide" type="slide" axis="0 1 0" damping="5" range="0 0.04"/>
<geom size="0.01" pos="0 0.03 0" mass="0.1"/></body></body></worldbody>
<tendon><fixed name="cable"><joint joint="slide" coef="1"/></fixed></tendon>
<actuator><position name="grip" tendon="cable" kp="200" ctrlrange="0 0.04"/></actuator></mujoco>"""


@pytest.mark.slow
def test_groups_have_any_names_and_each_network_picks_its_own():
    trainer = trainer_of(
        *TINY,
        "+task.observations.student={clock:{_target_:user_terms.clock,history:2}}",
        "+task.observations.teacher={all:{_target_:rlpipe.tasks.cartpole.position,noise:0.1}}",
        *("network.actor_group=student", "network.critic_group=teacher"),
    )
    state = quick(trainer.start)(seed_key(0))
    obs, params = state.experience.env.obs, state.learner.params
    assert obs["student"].shape == (16, 2) and obs["student"][:, 0].tolist() == [0] * 16
    assert 0.05 < np.abs(obs["teacher"] - obs["critic"][:, :3]).max() <= 0.1
    layers = params["actor"]["trunk"]["Dense_0"], params["critic"]["Dense_0"]
    assert [len(layer["kernel"]) for layer in layers] == [2, 3]


@pytest.mark.slow
def test_a_command_keeps_state_shares_some_and_places_the_world():
    command = "+task.commands.count={_target_:user_terms.Countdown,pace:0.5}"
    before, after = play(env_of("task=cartpole", "task.episode_s=0.12", command), 10)
    worlds = before.worlds.state
    assert worlds.commands["count"][:, 0, 0].tolist() == [0, -0.5, -1, 0, -0.5, -1, 4, 3.5, 3, 8]
    np.testing.assert_allclose(worlds.qpos[::3, 0, 0], [0, 0, 0.04, 0.08], atol=1e-7)
    assert after.shared.commands["task.commands.count"][-1] == 12


@pytest.mark.slow
def test_action_terms_act_as_named_in_training_and_in_the_export(tmp_path):
    (tmp_path / "gripper.xml").write_text(GRIPPER)
    joints = env_of("task=reach").scene.robots[0].joints
    overrides = (
        *("task=reach", *TINY[1:], "robot.collisions=none", "task.events.joints=null"),
        "task.observations.actor.joint_pos=null",
        f"task.scene.hand={{path:'{tmp_path / 'gripper.xml'}',attach_to:tip}}",
        f"task.actions.spin={{{ACTIONS}.joint_velocity,joints:{joints[0]},scale:2}}",
        f"task.actions.nudge={{{ACTIONS}.joint_position_delta,joints:{joints[1]},scale:0.1}}",
        f"task.actions.hold={{{ACTIONS}.joint_position,joints:{joints[2]},scale:0.4}}",
        f"task.actions.twist={{{ACTIONS}.joint_torque,joints:{joints[-1]},scale:0.2}}",
        f"task.actions.grip={{{ACTIONS}.gripper,actuators:hand_grip}}",
    )
    env = env_of(*overrides, worlds=1)
    before, after = (part.worlds.state for part in play(env, 20, action=0.5))
    robot, model = env.scene.robots[0], env.scene.model
    assert after.qvel[-1, 0, robot.dof_ids[0]] == pytest.approx(1, abs=0.15)
    assert after.qpos[-1, 0, robot.qpos_ids[2]] - robot.default_pose[2] == pytest.approx(0.2, 0.15)
    assert after.physics.actuator_force[-1, 0, robot.actuator_ids[-1]] == pytest.approx(0.1)
    assert after.qpos[-1, 0, model.joint("hand_slide").qposadr] == pytest.approx(0.03, abs=0.005)

    class Half(Algorithm):
        def apply(self, policy, carry, obs):
            return 0.5 + 0 * obs[:, :5], carry

    export(env, Policy(Half(env.spec), None, 5), 0, plan_of(*overrides)[1], tmp_path / "export")
    session = onnxruntime.InferenceSession(tmp_path / "export/policy.onnx")
    model = mujoco.MjModel.from_xml_path(str(tmp_path / "export/scene.xml"))
    data, feed = (
        mujoco.MjData(model),
        {i.name: np.zeros(i.shape, "f") for i in session.get_inputs()},
    )
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    for _ in before.qpos:
        feed["joint_pos"][0] = data.qpos[robot.qpos_ids] - robot.default_pose
        data.ctrl[:] = session.run(["ctrl"], feed)[0]
        assert data.ctrl[robot.actuator_ids[1]] == pytest.approx(
            data.qpos[robot.qpos_ids[1]] + 0.05, abs=1e-5
        )
        mujoco.mj_step(model, data, env.scene.substeps)
    np.testing.assert_allclose(data.qpos, after.qpos[-1, 0], atol=1e-3)


def test_actuator_control_moves_a_tendon_as_plain_mujoco_does(tmp_path):
    (tmp_path / "gripper.xml").write_text(GRIPPER)
    env = env_of(
        *("task=reach", *TINY[1:], "robot.collisions=none", "task.events.joints=null"),
        f"task.scene.hand={{path:'{tmp_path / 'gripper.xml'}',attach_to:tip}}",
        f"task.actions.grip={{{ACTIONS}.actuator_control,actuators:hand_g.*,scale:0.06}}",
        worlds=1,
    )
    after = play(env, 10, action=0.5)[1].worlds.state
    model = env.scene.model
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    data.actuator("hand_grip").ctrl = 0.06 * 0.5
    mujoco.mj_step(model, data, 10 * env.scene.substeps)
    assert env.spec.action_names == ["hand_grip"]
    assert data.joint("hand_slide").qpos == pytest.approx(0.03, abs=0.005)
    np.testing.assert_allclose(after.qpos[-1, 0], data.qpos, atol=1e-4)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+task.events.bad={_target_:user_terms.short_qvel,mode:reset}", "bad changes the shape"),
        ("+task.events.bad={_target_:user_terms.short_qvel,mode:step}", "bad changes the shape"),
        ("+task.observations.actor.bad={_target_:user_terms.nothing}", "bad returns no numbers"),
        (f"task.actions.bad={{{ACTIONS}.joint_torque,scale:1}}", "made from a PD servo"),
        (
            f"task.actions={{a:{{{ACTIONS}.joint_position}},b:{{{ACTIONS}.joint_position}}}}",
            "both drive",
        ),
    ],
)
def test_a_term_that_does_not_fit_is_named(override, message):
    with pytest.raises(UserError, match=message):
        env_of("task=cartpole", override)
