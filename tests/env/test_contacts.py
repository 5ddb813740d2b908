"""Entities, contacts and forces, against plain MuJoCo and against statics."""

from importlib.util import find_spec

import jax
import mujoco
import numpy as np
import pytest
from support import env_of, play, require

from rlpipe.errors import UserError

STILL = [f"task.events.{name}=null" for name in ("base", "joints", "push", "friction")]
STILL += [f"task.events.{name}=null" for name in ("link_mass", "payload", "centre_of_mass")]


def last_world(env, steps):
    return jax.tree.map(lambda leaf: leaf[-1, 0], play(env, steps)[1].worlds.state)


@pytest.mark.slow
def test_feet_on_a_box_are_in_contact():
    env = env_of(
        "task=walking",
        *STILL,
        "task.scene.step={shape:box,size:[1,1,0.02],pos:[0,0,0.02],motion:fixed}",
        "+task.events.lift={_target_:user_terms.lift,mode:reset,height:0.05}",
        worlds=1,
    )
    world, model = last_world(env, 30), env.scene.model
    data = mujoco.MjData(model)
    data.qpos[:] = world.qpos
    mujoco.mj_forward(model, data)
    touching = {model.geom(geom).name for contact in data.contact for geom in contact.geom}
    assert all(foot.geoms[0] in touching for foot in world.robot.info.feet) and "step" in touching
    assert (np.abs(world.feet.height) < 0.003).all() and world.feet.contact.all()


@pytest.mark.parametrize(
    "engine", ["native", *(pytest.param(e, marks=pytest.mark.slow) for e in ("mjx", "warp"))]
)
def test_contact_forces_balance_weight_and_pushes_on_every_engine(engine):
    require(engine != "warp" or find_spec("warp"), "needs the extra `warp`")
    env = env_of(
        *("task=cartpole", f"physics={engine}", "robot.collisions=none", "robot.substeps=10"),
        *("robot.solver_iterations=20", "robot.line_search_iterations=20"),
        "task.scene=[{name:table,shape:box,size:[1,1,0.1],pos:[0,5,0.4],motion:fixed},"
        "{name:cube,shape:box,size:[0.1,0.1,0.1],pos:[0,5,0.6],mass:2},"
        "{name:ball,shape:sphere,size:0.1,pos:[0,8,3],motion:mocap}]",
        "task.contacts={under:{first:cube},over:{first:[table,ground],second:cube}}",
        "task.events.start=null",
        "task.observations.actor.position=null",
        "task.metrics.balanced=null",
        "task.rewards.upright._target_=user_terms.constant",
        "+task.events.shove={_target_:user_terms.shove,mode:step,body:cube,force:[3,0,-5]}",
        "+task.events.carry={_target_:user_terms.drag,mode:step,body:ball}",
        worlds=2,
    )
    world = last_world(env, 12)
    under, over, load = world.contact("under"), world.contact("over"), 2 * 9.81 + 5
    assert under.touch.tolist() == [True] and over.touch.tolist() == [True, False]
    np.testing.assert_allclose(under.force, [[-3, 0, load]], atol=0.05)
    np.testing.assert_allclose(over.force, [[3, 0, -load], [0, 0, 0]], atol=0.05)
    np.testing.assert_allclose(world.body("ball").pos, [1.2, 8, 3], atol=1e-5)


@pytest.mark.slow
def test_the_feet_carry_the_robots_weight():
    env = env_of("task=walking", *STILL, "task.contacts.soles.first=feet", worlds=1)
    soles = last_world(env, 60).contact("soles")
    assert soles.touch.tolist() == [True] * 4
    weight = 9.81 * env.scene.model.body_mass.sum()
    np.testing.assert_allclose(soles.force.sum(axis=0), [0, 0, weight], atol=0.03 * weight)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("task.contacts.hips={first:trunk,second:[.*_hip]}", "none of these geoms can collide"),
        ("task.contacts.knees.first=kneee", "nothing is called 'kneee'"),
        ("task.scene.box={shape:box,size:[1]}", "a box has 3 size"),
        ("task.scene.box={path:nowhere.xml}", "there is no file"),
        ("task.scene.box={shape:sphere,size:1,attach_to:hnd}", "no such site or body"),
    ],
)
def test_a_contact_or_entity_that_cannot_work_is_refused(override, message):
    with pytest.raises(UserError, match=message):
        env_of("task=walking", override)
