"""The process in which `doctor` steps an engine, through JAX, and compares it with `mj_step`."""

import sys

import jax
import mujoco
import numpy as np

from rlpipe.config.compose import compose
from rlpipe.errors import UserError
from rlpipe.physics.engines import make_engine
from rlpipe.physics.interface import at_home
from rlpipe.scene.scene import Scene

BALL = """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
<body pos="0 0 0.1"><freejoint/><geom size="0.1"/></body></worldbody>
<keyframe><key name="home" qvel="1 0 -1 0 0 0"/></keyframe></mujoco>"""
SUBSTEPS, CALLS, TOLERANCE = 4, 3, 1e-4


def main() -> None:
    """Compare a bouncing ball with `mj_step`'s. Arguments: the engine and the device."""
    name, device = sys.argv[1:]
    spec, config = mujoco.MjSpec.from_string(BALL), compose([f"physics={name}"])
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, 0)
    physics = at_home(model).replace(qvel=data.qvel.astype(np.float32))
    physics = jax.tree.map(lambda leaf: np.stack([leaf] * 2), physics)
    try:
        scene = Scene(model, (), config.terrain, SUBSTEPS * model.opt.timestep, SUBSTEPS, spec)
        step = make_engine(scene, config.physics, config.robot)
        for _ in range(CALLS):  # the later calls replay what the first one captured
            physics = step(physics, jax.numpy.zeros((2, 0)), {})
    except UserError as error:
        sys.exit(str(error))
    mujoco.mj_step(model, data, SUBSTEPS * CALLS)
    gap = np.abs(physics.qpos - data.qpos).max()
    if not gap < TOLERANCE:
        sys.exit(f"A bouncing ball ends {gap:.0e} away from mj_step's. Fix: reinstall the engine")
    print(f"On the {device.upper()}, a bouncing ball ends within {gap:.0e} of mj_step's.")


if __name__ == "__main__":
    main()
