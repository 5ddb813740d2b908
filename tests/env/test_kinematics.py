import jax.numpy as jnp
import mujoco
import numpy as np
from support import env_of, quick

from rlpipe.env.kinematics import body_motion

EVERY_JOINT = """<mujoco><default><geom size="0.1"/></default><worldbody>
<body pos="1 2 3"><freejoint/><geom/>
 <body pos="0.1 0.2 0" euler="10 20 30"><joint type="ball" pos="0.1 0 0.2"/><geom/>
  <body pos="0 0.3 0"><geom/>
   <body pos="0.2 0 0" euler="0 40 0"><joint type="slide" axis="1 1 0" ref="0.3"/>
    <joint axis="0 1 1" pos="0.1 0.1 0" ref="20"/><geom/></body></body></body></body>
<body pos="0 1 0" euler="0 0 45"><joint axis="1 0 0"/><geom/></body>
</worldbody></mujoco>"""


def test_bodies_move_as_in_mujoco():
    model, rng = mujoco.MjModel.from_xml_string(EVERY_JOINT), np.random.default_rng(0)
    data = mujoco.MjData(model)
    data.qpos[:], data.qvel[:] = rng.normal(size=model.nq), rng.normal(size=model.nv)
    mujoco.mj_normalizeQuat(model, data.qpos)
    mujoco.mj_forward(model, data)
    bodies = range(1, model.nbody)
    motion = quick(
        lambda q, v: body_motion(model, lambda name: jnp.array(getattr(model, name)), q, v, bodies)
    )(data.qpos, data.qvel)
    for row, body in enumerate(bodies):
        velocity = np.zeros(6)
        mujoco.mj_objectVelocity(model, data, mujoco.mjtObj.mjOBJ_XBODY, body, velocity, 0)
        expected = (data.xpos[body], data.xquat[body], velocity[3:], velocity[:3])
        for ours, theirs in zip(motion, expected, strict=True):
            np.testing.assert_allclose(ours[row], theirs, atol=2e-5)


def test_feet_touch_when_mujoco_finds_contacts():
    env = env_of("task=walking", "robot=humanoid")
    model, blank = env.scene.model, env.task.blank()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    data.qpos[2] -= 0.003
    data.joint("left_knee").qpos = 1.5
    mujoco.mj_forward(model, data)
    touching = {model.body(model.geom_bodyid[contact.geom2]).name for contact in data.contact}
    feet = quick(lambda qpos: blank.with_physics(qpos=qpos).feet)(data.qpos)
    assert touching == {"right_foot"} and feet.contact.tolist() == [False, True]
    np.testing.assert_allclose(feet.height[1], data.contact.dist.min(), atol=1e-5)


def test_ground_height_matches_a_ray_cast_at_the_terrain():
    env = env_of("task=walking", "terrain=rough")
    model, down = env.scene.model, np.array([0, 0, -1.0])
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    points = np.random.default_rng(0).uniform([1, -5], [45, 45], (300, 2))
    hits = [5 - mujoco.mj_ray(model, data, [*p, 5], down, None, 1, -1, None) for p in points]
    assert np.ptp(hits) > 1
    np.testing.assert_allclose(env.task.blank().ground_height(points), hits, atol=1e-4)
