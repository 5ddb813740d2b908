import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from support import TESTS, built_env, env_of, plan_of, quick

from rlpipe.assemble import evaluation_env
from rlpipe.env.actions import tool_velocity
from rlpipe.errors import UserError
from rlpipe.evaluate.episodes import Player
from rlpipe.robots import geometry
from rlpipe.scene.scene import open_scene
from rlpipe.tasks import getup, lift, objects

KEYS = jax.random.split(jax.random.key(0), 64)


class Script:
    """Lifts by the actor's observations. With `drops`, it lets go at the goal."""

    actor_group, carry_size = "actor", 0

    def __init__(self, spec):
        ends = np.cumsum([term.size for term in spec.groups["actor"]])
        self.parts = {
            t.name: slice(e - t.size, e) for t, e in zip(spec.groups["actor"], ends, strict=True)
        }

    def apply(self, drops, carry, obs):
        offset, goal, yaw, opening = (
            obs[:, self.parts[name]]
            for name in ("object_offset", "goal_offset", "object_yaw", "opening")
        )
        over = jnp.linalg.norm(offset[:, :2], axis=1, keepdims=True) < 0.012
        around = jnp.linalg.norm(offset, axis=1, keepdims=True) < 0.025
        way = jnp.where(around & (opening < 0.0405), goal, offset + ~over * np.array([0, 0, 0.07]))
        there = drops & (jnp.linalg.norm(goal, axis=1, keepdims=True) < 0.02)
        turn = jnp.arctan2(yaw[:, 3:], yaw[:, 2:3])
        return jnp.hstack([10 * way, turn, jnp.where(around & ~there, -1, 1)]), carry


def player_of(*overrides, worlds=8):
    config, model = plan_of("task=lift", "eval.record=true", *overrides)
    env = evaluation_env(config, model, {}, worlds)
    return Player(env, Script(env.spec), config.physics.engine)


@pytest.mark.slow
def test_a_scripted_lift_succeeds_and_its_recording_replays_in_plain_mujoco():
    player = player_of()
    held, dropped = (player.evaluate(np.bool_(drops)) for drops in (False, True))
    assert held.scores["success"] == 1 and 0.3 < held.scores["grasped"] < 0.9
    assert dropped.scores["success"] < 0.3
    episodes, model = held.episodes, player.env.scene.model
    assert episodes["length"].tolist() == [100] * 8 and episodes["qpos"].shape == (8, 101, model.nq)
    start, data = model.joint("object_free").qposadr[0], mujoco.MjData(model)
    gaps = episodes["qpos"][:, -1, start : start + 3] - episodes["command"][:, -1]
    assert np.linalg.norm(gaps, axis=1).max() < 0.025 and not episodes["qvel"][:, 0].any()
    for step in range(100):
        data.qpos[:], data.qvel[:], data.ctrl[:] = (
            episodes[n][3, step] for n in ("qpos", "qvel", "ctrl")
        )
        mujoco.mj_step(model, data, 4)
        np.testing.assert_allclose(data.qpos, episodes["qpos"][3, step + 1], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["mjx", "warp"])
def test_the_engines_for_gpus_lift_too_and_drop_no_contact(engine):
    player = player_of(f"physics={engine}", "eval.record=false", worlds=4)
    steps = jax.device_get(player.play(100, np.False_)[0])
    assert steps.metrics["success"][-1].all() and not steps.info.overflow.any()


@pytest.mark.slow
def test_a_varied_object_has_the_inertia_of_its_size_and_rests_on_the_table():
    blank = env_of("task=lift").task.blank()

    def draw(key):
        state = objects.scatter(objects.vary(blank, key, (0.8, 1.2), (0.5, 2), (0.5, 1)), key)
        names = "geom_size", "body_mass", "body_inertia", "geom_friction"
        rows = [state.scene.model.geom("object").id if "geom" in n else -1 for n in names]
        goal = lift.goal_in_air(state, jax.random.fold_in(key, 1), [0.05, 0.3])
        return (
            objects.motion(state).pos,
            goal,
            *(state.field(n)[r] for n, r in zip(names, rows, strict=True)),
        )

    pos, goal, size, mass, inertia, friction = quick(jax.vmap(draw))(KEYS)
    np.testing.assert_allclose(pos[:, 2], size[:, 2], rtol=1e-3)
    np.testing.assert_allclose(inertia[:, 0], 2 / 3 * mass * size[:, 0] ** 2, rtol=1e-3)
    assert np.ptp(size) > 0.007 and np.ptp(mass) > 0.07 and np.ptp(friction[:, 0]) > 0.4
    assert (
        0.05 <= goal[:, 2].min() < 0.08 < 0.27 < goal[:, 2].max() <= 0.3 and np.ptp(pos[:, 1]) > 0.2
    )


@pytest.mark.slow
def test_the_tool_moves_as_fast_as_asked_also_where_the_joints_do_the_damping(tmp_path):
    arm = mujoco.MjSpec.from_file(str(TESTS.parent / "tasks/models/arm_gripper.xml"))
    for servo in arm.actuators[:6]:
        joint = arm.joint(servo.target)
        joint.damping[0], servo.biasprm[2] = joint.damping[0] - servo.biasprm[2], 0
    (tmp_path / "arm.xml").write_text(arm.to_xml())
    config, folder = plan_of("task=lift", f"robot.path={tmp_path / 'arm.xml'}")
    robot = open_scene(folder, config.environment).robots[0]
    model, control = robot.model, quick(tool_velocity(robot, 0.2, 0, 0.04).control)
    data, heights = geometry.posed(model, model.key("home").qpos), []
    for _ in range(12):
        moved = np.float32(data.qpos[:6] - robot.default_pose)
        data.ctrl[:6] = robot.default_pose + control(np.float32([0, 0, 1]), moved)
        mujoco.mj_step(model, data, round(0.04 / model.opt.timestep))
        heights.append(data.body(robot.info.hand).xpos[2])
    assert (heights[-1] - heights[-6]) / 0.2 == pytest.approx(0.2, rel=0.15)


def test_a_goal_beyond_the_arms_reach_is_refused():
    with pytest.raises(UserError, match=r"task.commands.goal: height: .* only up to 0.43 m"):
        env_of("task=lift", "task.commands.goal.height=[0.1,2]")


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_getting_up_is_cheap_at_first_and_fully_penalised_well_before_the_end(device):
    config = plan_of("task=getup", f"sizes_for={device}")[0]
    for name, full in (("spin", -0.7), ("energy", -0.015)):
        schedule = config.schedules[f"task.rewards.{name}.weight"]
        assert full / 4 < schedule.values[0] < 0 and schedule.values[-1] == full
        assert schedule.steps[-1] < 0.7 * config.steps


def test_falls_end_on_the_ground_on_every_side_and_never_standing():
    blank = built_env(*plan_of("task=getup", "task.events.fall.falls=48"), 1, False).task.blank()

    def fall(key):
        state = getup.fallen(blank, key, 48)
        return state.qpos, getup.upright(state), getup.stands(state)

    qpos, upright, stands = quick(jax.vmap(fall))(KEYS)
    assert (
        not stands.any()
        and upright.min() < 0.1 < 0.7 < upright.max()
        and quick(getup.stands)(blank)
    )
    depths = [min(geometry.posed(blank.scene.model, q).contact.dist, default=1) for q in qpos]
    assert -0.005 < np.median(depths) < 0
