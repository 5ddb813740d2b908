"""The camera, and markers drawn into a MuJoCo scene."""

import mujoco
import numpy as np

from rlpipe.scene.description import Agent


def aim_camera(
    camera: mujoco.MjvCamera, model: mujoco.MjModel, data: mujoco.MjData, agent: Agent
) -> None:
    """The model's camera `overview` if it has one, or else a view that holds the whole robot."""
    overview = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "overview")
    if overview >= 0:
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, overview
        return
    own = model.body_rootid[model.geom_bodyid] == model.body(agent.base).rootid
    points = data.geom_xpos[own] if own.any() else data.xpos
    size = np.linalg.norm(np.ptp(points, axis=0)) + 0.1
    camera.lookat[:] = (points.min(axis=0) + points.max(axis=0)) / 2
    camera.distance, camera.azimuth, camera.elevation = 1.9 * size, 135, -18


def draw_marker(scene: mujoco.MjvScene, marker: np.ndarray, style: np.ndarray) -> None:
    """`style` is red, green, blue, alpha and size."""
    geom, points = (
        scene.geoms[scene.ngeom],
        marker.ravel()[: marker.size // 3 * 3].reshape(-1, 3).astype(float),
    )
    sphere, rgba = mujoco.mjtGeom.mjGEOM_SPHERE, style[:4].astype(np.float32)
    mujoco.mjv_initGeom(geom, sphere, np.full(3, style[4]), points[0], np.eye(3).ravel(), rgba)
    if len(points) == 2:
        # MuJoCo draws an arrow over half the distance that it is given.
        beyond = 2 * points[1] - points[0]
        mujoco.mjv_connector(geom, mujoco.mjtGeom.mjGEOM_ARROW, style[4], points[0], beyond)
    elif marker.size == 4:
        geom.type, geom.size = mujoco.mjtGeom.mjGEOM_CYLINDER, [marker[3], marker[3], 0.002]
    geom.category = mujoco.mjtCatBit.mjCAT_DECOR
    scene.ngeom += 1
