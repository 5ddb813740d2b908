"""Entities, contacts and forces, against plain MuJoCo and against statics."""

import jax
import mujoco
from support import env_of, play

STILL = [f"task.events.{name}=null" for name in ("base", "joints", "push", "friction")]
STILL += [f"task.events.{name}=null" for name in ("link_mass", "payload", "centre_of_mass")]


def last_world(env, steps):
    return jax.tree.map(lambda leaf: leaf[-1, 0], play(env, steps)[1].worlds.state)


def test_feet_on_a_box_are_in_contact():
    env = env_of(
        "task=walking",
        *STILL,
        "task.scene.step={shape:box,size:[0.2,0.5,0.02],pos:[0.25,0,0.02],motion:fixed}",
        "+task.events.lift={_target_:user_terms.lift,mode:reset,height:0.05}",
        worlds=1,
    )
    world, model = last_world(env, 30), env.scene.model
    data = mujoco.MjData(model)
    data.qpos[:] = world.qpos
    mujoco.mj_forward(model, data)
    touching = {model.geom(geom).name for contact in data.contact for geom in contact.geom}
    assert all(foot.geoms[0] in touching for foot in world.robot.info.feet) and "step" in touching
    assert (world.feet.height > 0.03).sum() == 2 and world.feet.contact.all()
