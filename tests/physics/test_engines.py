import copy
from importlib.util import find_spec

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from support import (
    config_of,
    env_of,
    finish,
    incidents_of,
    real_robot,
    require,
    start,
    wait_for_rows,
)

from rlpipe.physics import compiling
from rlpipe.physics.engines import make_engine
from rlpipe.physics.interface import at_home
from rlpipe.physics.traits import ENGINES, choose_engine
from rlpipe.scene.lean import without_decoration
from rlpipe.scene.scene import Scene

WORLDS, SUBSTEPS, STEPS = 3, 4, 5
GYRO = "robot.sensors=[base_gyro]"


def engine_for(scene, name, *overrides):
    require(name != "warp" or find_spec("warp"), "needs the extra `warp`")
    config = config_of(f"physics={name}", *overrides)
    return make_engine(scene, config.physics, config.robot)


def bare_scene(xml):
    spec = mujoco.MjSpec.from_string(xml)
    return Scene(spec.compile(), (), config_of().terrain, 0.002 * SUBSTEPS, SUBSTEPS, spec)


def worlds_at_home(model, worlds=WORLDS):
    return jax.tree.map(lambda leaf: jnp.stack([leaf] * worlds), at_home(model))


def random_fields(model, rng):
    def scaled(value, spread):
        return value * rng.uniform(1 - spread, 1 + spread, (WORLDS, *value.shape))

    fields = {
        name: scaled(getattr(model, name), 0.5)
        for name in ("body_mass", "geom_friction", "dof_armature")
    }
    fields["body_ipos"] = model.body_ipos + rng.uniform(-0.02, 0.02, (WORLDS, model.nbody, 3))
    fields["actuator_biasprm"] = scaled(model.actuator_biasprm, 0.1)
    fields["opt.gravity"] = scaled(model.opt.gravity, 0.3)
    return {name: value.astype(np.float32) for name, value in fields.items()}


def plain_mujoco(model, qvel, ctrl, fields):
    """With the world's fields written into a model of its own."""
    model = copy.copy(model)
    for name, value in fields.items():
        getattr(model.opt if name.startswith("opt.") else model, name.split(".")[-1])[:] = value
    model.body_sameframe[:] = model.geom_sameframe[:] = 0
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_MIDPHASE)  # its boxes follow ipos
    model.body_subtreemass[:] = model.body_mass
    for body in range(model.nbody - 1, 0, -1):
        model.body_subtreemass[model.body_parentid[body]] += model.body_subtreemass[body]
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.qvel[:], data.ctrl[:] = qvel, ctrl
    mujoco.mj_step(model, data, SUBSTEPS * STEPS)
    return data


@pytest.mark.parametrize(
    ("name", "tolerance", "sensors"),
    [
        ("native", 1e-5, []),  # without sensors, the engine steps the lean model
        ("native", 1e-5, [GYRO]),
        pytest.param("mjx", 5e-4, [GYRO], marks=pytest.mark.slow),
        pytest.param("warp", 5e-4, [GYRO], marks=pytest.mark.slow),
    ],
)
def test_each_engine_matches_plain_mujoco(name, tolerance, sensors):
    scene = env_of("task=walking", "robot.solver_tolerance=1e-7", *sensors).scene
    model = scene.model  # with the native engine's solver limits, under which all converge
    limits = ("robot.solver_iterations=20", "robot.line_search_iterations=8")
    engine, rng = engine_for(scene, name, *limits), np.random.default_rng(0)
    qvel = rng.uniform(-0.5, 0.5, (WORLDS, model.nv)).astype(np.float32)
    ctrl = (model.key_ctrl[0] + rng.uniform(-0.2, 0.2, (WORLDS, model.nu))).astype(np.float32)
    for _ in range(2):  # the second time, fields from the first must not linger
        fields, physics = (
            random_fields(model, rng),
            worlds_at_home(model).replace(qvel=jnp.array(qvel)),
        )
        for _ in range(STEPS):
            physics = engine(physics, ctrl, fields)
        for world in range(WORLDS):
            own = {key: value[world] for key, value in fields.items()}
            expected = plain_mujoco(model, qvel[world], ctrl[world], own)
            assert expected.ncon
            np.testing.assert_allclose(physics.qpos[world], expected.qpos, atol=tolerance)
            np.testing.assert_allclose(
                physics.sensordata[world], expected.sensordata, atol=50 * tolerance
            )
            nominal = plain_mujoco(model, qvel[world], ctrl[world], {})
            assert np.abs(nominal.qpos - expected.qpos).max() > 0.01
    assert not physics.overflow.any()


@pytest.mark.slow
def test_mjx_stays_close_with_its_solver_cut_short():
    """More worlds than one chunk, dropped onto their feet with flailing legs."""
    scene, whole = env_of("task=walking", "physics=mjx").scene, env_of("task=walking").scene.model
    short = ENGINES["mjx"].tuned(scene.model, config_of().robot)
    assert short.opt.iterations < whole.opt.iterations
    engine, rng, worlds = engine_for(scene, "mjx"), np.random.default_rng(0), 35
    qvel = rng.uniform(-1, 1, (worlds, whole.nv)).astype(np.float32)
    ctrl = (whole.key_ctrl[0] + rng.uniform(-0.2, 0.2, (worlds, whole.nu))).astype(np.float32)
    physics = worlds_at_home(short, worlds).replace(qvel=jnp.array(qvel))
    for _ in range(STEPS):
        physics = engine(physics, ctrl, {})
    expected = [plain_mujoco(whole, *inputs, {}).qpos for inputs in zip(qvel, ctrl, strict=True)]
    customary = copy.copy(whole)  # as models that are tuned for MJX have it
    customary.opt.iterations, customary.opt.integrator = 1, mujoco.mjtIntegrator.mjINT_EULER
    customary.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP)
    rough = [plain_mujoco(customary, *inputs, {}).qpos for inputs in zip(qvel, ctrl, strict=True)]
    ours, theirs = (np.abs(np.subtract(q, expected)).max(axis=1) for q in (physics.qpos, rough))
    assert np.median(ours) < np.median(theirs) / 5 and ours.max() < 0.05


@pytest.mark.slow
def test_solver_limits_that_the_user_sets_hold_for_mjx_too():
    config = config_of("task=walking", "physics=mjx", "robot.solver_iterations=30")
    model = env_of("task=walking", "physics=mjx", "robot.solver_iterations=30").scene.model
    assert ENGINES["mjx"].tuned(model, config.robot).opt.iterations == 30


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["physics=mjx", "xla.cpu_devices=2"])
def test_large_batches_do_not_deadlock_xlas_threads(tmp_path, setting):
    """Only arrays of this size are handed to XLA's thread pool."""
    command = ["task=walking", "num_envs=2048", "ppo.rollout_steps=2", "total_steps=1e9", setting]
    process = start(*command, "render=none", "tracking=none", "exp_dir=run", cwd=tmp_path)
    try:
        wait_for_rows(tmp_path / "run", 3)
    finally:
        process.terminate()
    finish(process, 143)
    assert not incidents_of(tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["native", "mjx"])
def test_each_world_has_its_own_torque_limit(name):
    scene = bare_scene(
        """<mujoco><worldbody><body><joint name="j"/><geom size="0.1"/></body></worldbody>
        <actuator><position joint="j" kp="99" forcerange="-9 9"/></actuator>
        <keyframe><key name="home"/></keyframe></mujoco>"""
    )
    limits = {"actuator_forcerange": np.float32([[[-1, 1]], [[-2, 2]], [[-3, 3]]])}
    after = engine_for(scene, name)(worlds_at_home(scene.model), np.ones((WORLDS, 1)), limits)
    assert after.actuator_force.tolist() == [[1], [2], [3]]


def test_native_does_not_hide_a_diverged_world(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scene = env_of("task=walking", "robot.collisions=all").scene
    model = scene.model
    physics = worlds_at_home(model)
    physics = physics.replace(qvel=physics.qvel.at[1, 7].set(jnp.nan))
    after = engine_for(scene, "native")(physics, np.tile(model.key_ctrl, (WORLDS, 1)), {})
    assert np.argwhere(~np.isfinite(after.qvel)).tolist() == [[1, 7]]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_warp_reports_overflow():
    scene = env_of("task=walking").scene
    model = scene.model
    engine = engine_for(scene, "warp", "physics.contacts_per_world=1")
    physics = worlds_at_home(model)
    physics = physics.replace(qpos=physics.qpos.at[:, 2].add(-0.005))
    assert engine(physics, np.tile(model.key_ctrl, (WORLDS, 1)), {}).overflow.any()


@pytest.mark.slow
def test_warp_computes_sensors_with_high_type_numbers():
    require(find_spec("warp"), "needs the extra `warp`")
    scene = bare_scene(
        """<mujoco><worldbody><body name="ball"><freejoint/><geom size="0.1"/></body></worldbody>
        <sensor><framelinvel objtype="body" objname="ball"/></sensor>
        <keyframe><key name="home"/></keyframe></mujoco>"""
    )
    after = engine_for(scene, "warp")(worlds_at_home(scene.model), np.zeros((WORLDS, 0)), {})
    np.testing.assert_allclose(
        after.sensordata[0], [0, 0, -9.81 * 0.002 * (SUBSTEPS - 1)], atol=1e-5
    )


def test_auto_picks_the_fastest_engine_that_fits():
    model = copy.copy(env_of("task=walking").scene.model)
    assert choose_engine(model, "auto", "cpu")[0] == "native"
    assert choose_engine(model, "auto", "gpu")[0] == ("warp" if find_spec("warp") else "mjx")
    model.opt.solver = mujoco.mjtSolver.mjSOL_PGS
    engine, reasons = choose_engine(model, "auto", "gpu")
    assert engine == "native" and "PGS" in reasons[-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "file"),
    [
        ("walking", "unitree_go1/scene.xml"),
        ("walking", "ant/ant.xml"),  # its inertia comes from its geoms
        ("reach", "ur5e_gripper/ur5e_gripper.xml"),
        ("reach", "panda_description/urdf/panda_arm_hand.urdf"),
    ],
)
def test_the_lean_model_moves_like_the_whole_one(task, file):
    scene = env_of(f"task={task}", *real_robot(file)).scene
    lean = without_decoration(scene.spec, scene.model)
    ours, theirs = (plain_mujoco(m, 1, m.key_ctrl[0] + 0.1, {}) for m in (lean, scene.model))
    np.testing.assert_allclose(ours.qpos, theirs.qpos, atol=1e-9)


def test_xla_flags_take_precedence_over_every_compiler_option(monkeypatch):
    monkeypatch.setattr(compiling, "_older_emitters", lambda: {"xla_emitters": False})
    monkeypatch.setenv("XLA_FLAGS", "--xla_emitters=true --xla_backend_optimization_level=2")
    assert compiling.options_for("native") == {}
