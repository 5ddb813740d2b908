"""The terms for standing, effort and contacts, against values worked out by hand or by MuJoCo."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from support import env_of, quick

from rlpipe.env import rewards
from rlpipe.env.task import actuation, commands
from rlpipe.errors import UserError
from rlpipe.tasks import footfalls, walking
from rlpipe.tasks.scripted_gait import scripted_action

RANGES = {"vx": [-1, 2], "vy": [-0.5, 0.5], "yaw": [-1, 1]}
KEYS = jax.random.split(jax.random.key(0), 4000)


@functools.cache
def at_home(*overrides):
    env = env_of("task=walking", *overrides, worlds=1)
    return env, env.task.blank().with_agent(commands={"velocity": jnp.array([0.5, 0, 0])})


def stopped(state):
    return state.with_agent(commands={"velocity": jnp.array([0.01, 0, -0.02])})


@pytest.mark.parametrize(("upward", "cost"), [(0.5, 0.25), (-0.5, 0)])
def test_only_rising_is_a_leap(upward, cost):
    state = at_home()[1]
    state = state.with_physics(qvel=state.qvel.at[:3].set(jnp.array([1, 1, upward])))
    assert walking.leap(state) == pytest.approx(cost, abs=1e-6)


@pytest.mark.parametrize(("training", "wanted"), [(True, [1, 1, 0, 2, 2, 0]), (False, [0] * 6)])
def test_a_stumble_pushes_and_tilts_in_training_only(training, wanted):
    state = at_home()[1]
    state = state.replace(scene=dataclasses.replace(state.scene, training=training))
    speeds = jax.vmap(lambda key: walking.stumble(state, key, speed=1, spin=2).qvel)(KEYS)
    assert np.abs(speeds[:, :6]).max(axis=0) == pytest.approx(wanted, abs=0.01)
    assert not speeds[:, 6:].any()


@pytest.mark.slow
def test_a_biped_does_not_stumble():
    def events(*overrides):
        return [
            event.key.split(".")[-1] for event in at_home(*overrides)[0].task.events["interval"]
        ]

    assert events() == ["push", "stumble"]
    assert events("robot=humanoid") == ["push"]
    assert events("task.events.push=null") == ["stumble"]


def test_commands_change_at_any_point_of_the_stride():
    def changes(*overrides, phase):
        env, state = at_home(*overrides)

        def drawn(step):
            then = state.replace(step=step, age=step, phase=jnp.float32(phase))
            return commands.draw_commands(env.task.commands, then, env.task.config, {}).command

        return np.flatnonzero(quick(jax.vmap(drawn))(jnp.arange(300))[:, 0] != 0.5).tolist()

    assert changes(phase=0.1) == [0, 113, 238]
    assert changes(phase=0.9) == [0, 13, 138, 263]
    assert changes("task.commands.velocity.staggered=false", phase=0.9) == [0, 125, 250]


@pytest.mark.parametrize(
    ("facing", "wanted", "rate"), [(0, 0.4, 0.8), (0, -2, -1), (3, -3, 2 * (2 * np.pi - 6))]
)
def test_a_heading_command_turns_the_short_way(facing, wanted, rate):
    state, command = at_home()[1], walking.HeadingCommand(**RANGES, gain=2)
    quat = jnp.array([np.cos(facing / 2), 0, 0, np.sin(facing / 2)])
    state = state.with_physics(qpos=state.qpos.at[3:7].set(quat))
    memory = {"velocity": jnp.array([0.3, 0.1, 0.9]), "heading": wanted}
    np.testing.assert_allclose(command.value(state, memory), [0.3, 0.1, rate], atol=1e-5)
    assert not command.value(state, memory | {"velocity": jnp.zeros(3)}).any()


@pytest.mark.parametrize(
    ("overrides", "speed", "runs"),
    [
        ((), 0.14, False),
        ((), -0.16, True),
        pytest.param(("task.withheld=[base_lin_vel]",), 1, False, marks=pytest.mark.slow),
    ],
)
def test_the_clock_runs_on_while_the_actor_sees_that_it_moves(overrides, speed, runs):
    env, state = at_home(*overrides)
    braking = stopped(state).with_physics(qvel=state.qvel.at[1].set(speed))
    assert env.task.sense(braking, {})["task.observations.actor.gait_phase"].any() == runs


def test_the_clock_rests_once_the_robot_has_stopped_on_command():
    env, state = at_home()
    state = state.replace(step=jnp.int32(6)).with_physics(qvel=state.qvel.at[3:].set(2))
    phase = "task.observations.actor.gait_phase"
    angle = 2 * np.pi * 6 * 0.02 / state.robot.info.gait_period
    np.testing.assert_allclose(
        env.task.sense(state, {})[phase], [[np.sin(angle), np.cos(angle)]], 1e-5
    )
    assert not env.task.sense(stopped(state), {})[phase].any()
    assert (
        walking.contact_timing(state, rests=True) == walking.contact_timing(stopped(state)) == 0.5
    )
    assert walking.contact_timing(stopped(state), rests=True) == 1
    assert walking.foot_height_error(stopped(state), rests=True) < 0.03
    bent = stopped(state).with_physics(qpos=state.qpos.at[7].add(1.2))
    braking = bent.with_physics(qvel=state.qvel.at[0].set(0.4))
    assert walking.contact_timing(braking, rests=True) == walking.contact_timing(braking)
    assert walking.stand_still(state) == walking.stand_still(braking) == 0
    assert walking.stand_still(bent, ahead_s=0.25) == pytest.approx(1.2 / 12 + 0.25 * 2)


def test_actions_cost_only_while_standing():
    state = at_home()[1].with_agent(action=jnp.tile(jnp.array([0.3, -0.6, 0]), 4))
    assert walking.idle_action(state) == 0
    assert walking.idle_action(stopped(state)) == pytest.approx(0.3)


def test_a_robot_that_marches_on_the_spot_gains_nothing_by_drifting():
    env, walks = at_home()
    marches = stopped(walks).with_agent(action=jnp.full(12, 0.5))
    terms = [env.task.rewards[name] for name in ("stand_still", "idle_action", "braking")]

    def reward(speed):
        state = marches.with_physics(qvel=marches.qvel.at[6:].set(3).at[0].set(speed))
        return sum(term.config.weight * term({}, state) for term in terms)

    assert (np.diff(quick(jax.vmap(reward))(jnp.linspace(0.1, 0.3, 5))) < 0).all()
    assert walking.braking(walks) == walking.braking(marches) == 0


def turned(state, yaw, command):
    quat = jnp.array([np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)])
    state = state.with_physics(qpos=state.qpos.at[3:7].set(quat).at[:2].add(5))
    return state.with_agent(commands={"velocity": jnp.array(command, float)})


@pytest.mark.parametrize("yaw", [0, 2.5])
@pytest.mark.slow
def test_feet_belong_where_the_clock_and_the_command_put_them(yaw):
    env, state = at_home("robot=humanoid")
    robot, model = state.robot, env.scene.model
    stride_error = functools.partial(footfalls.stride_error, step_width=0.5, rests=True)
    assert stride_error(turned(state, yaw, [0, 0, 0])) == pytest.approx(0, abs=1e-4)
    inward = 0.5 * np.ptp(robot.footprint[:, 1]) / 2 / (robot.info.gait_period / 4)
    error = stride_error(turned(state, yaw, [0.5, 0, 0]))
    assert error == pytest.approx(np.hypot(0.5, inward), abs=1e-4)
    assert footfalls.foot_heading_error(turned(state, yaw, [0, 0, 0.8])) == pytest.approx(0.8, 1e-3)

    # At time zero, the foot whose offset is zero lifts off, so it is the one behind.
    behind = next(foot for foot in robot.info.feet if foot.offset == 0)
    side = behind.body.partition("_")[0]
    data = mujoco.MjData(model)
    data.qpos = state.qpos
    data.joint(f"{side}_hip_pitch").qpos += 0.1
    mujoco.mj_kinematics(model, data)
    soles = [
        data.body(f.body).xpos + data.body(f.body).xmat.reshape(3, 3) @ np.mean(f.spheres, 0)[:3]
        for f in sorted(robot.info.feet, key=lambda foot: foot.offset)
    ]
    speed = (soles[1] - soles[0])[0] / (robot.info.gait_period / 2)
    striding = state.with_physics(qpos=jnp.asarray(data.qpos, float))
    assert speed > 0.1
    error = stride_error(turned(striding, yaw, [speed, 0, 0]))
    assert error == pytest.approx(inward, abs=1e-3)
    assert stride_error(stopped(striding)) == 0

    for foot in robot.info.feet:
        hip = data.joint(f"{foot.body.partition('_')[0]}_hip_yaw")
        hip.qpos = 0.8 * robot.info.gait_period / 4 * (-1 if foot is behind else 1)
    pivoting = state.with_physics(
        qpos=state.qpos.at[robot.qpos_ids].add(
            data.qpos[robot.qpos_ids] * ["hip_yaw" in name for name in robot.joints]
        )
    )
    assert footfalls.foot_heading_error(turned(pivoting, yaw, [0, 0, 0.8])) < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("vy", [0, 0.5, -0.2])
def test_a_bipeds_feet_come_as_near_in_a_sidestep_as_in_a_straight_walk(vy):
    robot = at_home("robot=humanoid")[1].robot
    cycles = np.linspace(0, 1, 5)[:, None] + [0, 0.5]
    places = np.array(
        [footfalls.planned_places(robot, jnp.array([0.3, vy, 0]), c, 0.5) for c in cycles]
    )
    sides = robot.footprint[:, 1] + places[..., 1] * robot.info.gait_period / 4
    assert np.ptp(sides, axis=1).min() == pytest.approx(0.5 * np.ptp(robot.footprint[:, 1]), 1e-4)


def test_the_stride_can_fade_as_the_command_is_met():
    state = at_home()[1]
    faded = footfalls.stride_error(state, fades_below=2) / footfalls.stride_error(state)
    assert faded == pytest.approx(0.25)


@pytest.mark.slow
def test_the_scripted_gait_follows_the_command():
    env = env_of("task=walking", worlds=32)

    def step(state, _):
        after = env.step(state, state.obs["scripted_gait"])
        return after, after.metrics["velocity_error"]

    def walk():
        return jax.lax.scan(step, env.reset(jax.random.key(0)), length=250)[1]

    assert quick(walk)().mean() < 0.3  # standing still has an error of 0.65 m/s


def test_the_scripted_gait_brakes_by_steps_with_its_feet_ahead_and_its_body_low():
    still = at_home()[1].with_agent(commands={"velocity": jnp.zeros(3)})
    assert not scripted_action(still).any()
    moving = still.with_physics(qvel=still.qvel.at[0].set(1))
    assert not scripted_action(still.replace(step=still.step + 7)).any()
    stride = [scripted_action(moving.replace(step=moving.step + step)) for step in range(0, 20, 5)]
    assert np.ptp(stride, axis=0).max() > 0.5
    action, robot = np.mean(stride, axis=0), still.robot
    angles = robot.default_pose + action * np.array(robot.info.action_scale)
    braced = still.with_physics(qpos=still.qpos.at[robot.qpos_ids].set(angles))
    ahead, _, up = (braced.feet.pos - still.feet.pos).T
    assert (ahead > 0.05).all() and (up > 0.03).all()


@pytest.mark.parametrize(("height", "share"), [(0, 1), (0.01, 0.5), (0.03, 0)])
def test_low_feet_scuff_as_far_as_the_command_is_followed(height, share):
    state = at_home()[1]
    lifted = state.qpos.at[2].add(height - state.feet.height[0])
    state = state.with_physics(qpos=lifted, qvel=state.qvel.at[0].set(0.3))
    cost = walking.scuffing(state, below=0.02 / state.robot.info.swing_height, width=0.4)
    assert cost == pytest.approx(2 * 0.3 * share * np.exp(-0.2 / 0.4), abs=1e-4)


def test_a_landing_earns_its_air_time_once():
    down = at_home()[1]
    with pytest.raises(UserError, match="time_swings"):
        walking.air_time(down)
    state = down.with_physics(qpos=down.qpos.at[2].add(0.1))
    for _ in range(8):
        state = walking.time_swings(state, None)
    assert walking.air_time(state) == 0
    landed = state.with_physics(qpos=down.qpos)
    assert walking.air_time(landed, shortest=0.1) == pytest.approx(4 * (0.16 - 0.1))
    assert walking.air_time(walking.time_swings(landed, None)) == 0


def test_a_fall_costs_its_weight_and_limits_cost_by_the_radian():
    env, state = at_home()
    assert 0.02 * rewards.fall(state.replace(terminated=jnp.bool_(True))) == pytest.approx(1)
    assert rewards.fall(state) == rewards.joint_limits(state, margin=0.5) == 0
    joint = env.scene.model.joint(state.robot.joints[0])
    state = state.with_physics(qpos=state.qpos.at[joint.qposadr].set(joint.range[1]))
    assert rewards.joint_limits(state, 0.1) == pytest.approx(0.1 * np.ptp(joint.range) / 12, 1e-4)


def test_effort_and_contact_terms_read_what_mujoco_computes():
    watched = "+task.contacts.soles={first:feet}"
    env, state = at_home(watched)
    model, data = env.scene.model, mujoco.MjData(env.scene.model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    data.ctrl += 0.1
    batch = jax.tree.map(lambda leaf: leaf[None], state.physics)
    physics = env.engine(batch, np.float32(data.ctrl)[None], {})
    state = state.replace(physics=jax.tree.map(lambda leaf: leaf[0], physics))
    mujoco.mj_step(model, data, env.scene.substeps)
    force, wrench, loads = data.actuator_force, np.zeros(6), []
    for index in range(data.ncon):
        mujoco.mj_contactForce(model, data, index, wrench)
        loads.append(np.linalg.norm(wrench[:3]) / (9.81 * model.body_mass.sum()))
    expected = {
        rewards.torque: np.mean(force**2),
        rewards.energy: np.mean(np.abs(force * data.qvel[6:])),
        rewards.joint_acceleration: np.mean(data.qacc[6:] ** 2),
        lambda state: rewards.unwanted_contacts(state, "soles"): data.ncon,
        lambda state: rewards.contact_force(state, "soles", 0.05): sum(loads) - 0.05 * data.ncon,
    }
    for term, value in expected.items():
        assert value > 0 and term(state) == pytest.approx(value, rel=0.02)


def test_ctrl_stays_within_the_ranges_of_actuators_and_joints():
    env, state = at_home()
    model = env.scene.model
    for sign, side in ((-1, 0), (1, 1)):
        pushed = state.with_agent(sent=jnp.full_like(state.agent.sent, 100 * sign))
        ctrl = np.float64(actuation.controls(pushed, env.task.actions, clamp=True))
        ends = model.jnt_range[model.actuator_trnid[:, 0], side]
        assert (sign * (ends - ctrl) >= 0).all()
        np.testing.assert_allclose(ctrl, ends, atol=1e-6)
    assert np.abs(actuation.controls(pushed, env.task.actions)).min() > 10


def test_a_blind_actor_sees_only_what_a_robot_measures():
    env = env_of("task=walking_blind", "terrain=rough", "terrain.levels=2", "terrain.tile_m=3")
    actor, critic = ([term.name for term in env.spec.groups[g]] for g in ("actor", "critic"))
    assert actor == [
        *("base_ang_vel", "projected_gravity", "joint_pos", "joint_vel", "last_action"),
        *("command", "gait_phase"),
    ]
    assert {"base_lin_vel", "height_scan"} < set(critic)
    assert env.task.config.actuation.latency[1] > 0 and "gains" in env.task.config.events


@pytest.mark.slow
def test_a_users_own_command_can_do_without_the_arguments_that_it_inherits():
    own = "task.commands.velocity._target_=user_terms.forwards"
    optional = "+task.commands.velocity._optional_=[standing,corners,swerves,stops,reversals]"
    env = env_of("task=walking", own, optional)
    assert quick(env.reset)(jax.random.key(0)).worlds.state.commands["velocity"].shape == (4, 3)
    with pytest.raises(UserError, match="no parameter standing"):
        env_of("task=walking", own)
    with pytest.raises(UserError, match="gate: its group has no term 'command'"):
        env_of("task=walking", "task.observations.actor.command=null")
