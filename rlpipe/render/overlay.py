"""The camera, and markers drawn into a MuJoCo scene."""

import mujoco
import numpy as np

from rlpipe.robots.description import Agent

RIGHT = np.array([1, 1, 0]) / np.sqrt(2)  # to the right, as seen by the default camera


def aim_camera(
    camera: mujoco.MjvCamera, model: mujoco.MjModel, data: mujoco.MjData, agent: Agent
) -> None:
    """Use the model's camera `overview` if it has one, or else a view of the whole robot."""
    overview = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "overview")
    if overview >= 0:
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, overview
        return
    if agent.workspace:  # from across the table, with the arm behind it
        low, high = np.array(agent.workspace.low), agent.workspace.high
        base = data.body(agent.base).xpos
        centre = (low + high) / 2
        reach = np.linalg.norm((centre - base)[:2])
        camera.lookat[:] = *(0.75 * centre + 0.25 * base)[:2], low[2] + 0.1 + 0.25 * reach
        camera.azimuth = np.degrees(np.arctan2(*(base - centre)[1::-1])) - 50
        camera.distance, camera.elevation = 0.55 + 1.35 * reach, -20
        return
    own = model.body_rootid[model.geom_bodyid] == model.body(agent.base).rootid
    points = data.geom_xpos[own] if own.any() else data.xpos
    size = np.linalg.norm(np.ptp(points, axis=0)) + 0.1
    camera.lookat[:] = (points.min(axis=0) + points.max(axis=0)) / 2
    camera.distance, camera.azimuth, camera.elevation = 1.9 * size, 135, -18


class Ghost:
    """A translucent copy of the robot that shows a qpos marker, drawn beside the robot."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, agent: Agent) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        own = model.body_rootid[model.geom_bodyid] == model.body(agent.base).rootid
        self.geoms = set(np.flatnonzero(own).tolist())
        size = np.linalg.norm(np.ptp(data.geom_xpos[own], axis=0))
        self.shift = max(0.7 * size, 1.5 * np.ptp(data.geom_xpos[own, :2], axis=0).max()) * RIGHT

    def pose(self, qpos: np.ndarray) -> mujoco.MjData:
        """Put the ghost in a pose, without the shift, and return its MjData."""
        self.data.qpos[:] = qpos
        mujoco.mj_kinematics(self.model, self.data)
        return self.data

    def draw(self, scene: mujoco.MjvScene, qpos: np.ndarray, style: np.ndarray) -> None:
        """Add the ghost to a scene. `style` starts with red, green, blue and alpha."""
        first, options = scene.ngeom, mujoco.MjvOption()
        options.sitegroup[:] = options.tendongroup[:] = 0
        moving = int(mujoco.mjtCatBit.mjCAT_DYNAMIC)
        mujoco.mjv_addGeoms(
            self.model, self.pose(qpos), options, mujoco.MjvPerturb(), moving, scene
        )
        for geom in scene.geoms[first : scene.ngeom]:
            geom.pos, geom.matid = geom.pos + self.shift, -1
            geom.rgba = style[:4] * [1, 1, 1, geom.objid in self.geoms]


def is_pose(marker: np.ndarray, model: mujoco.MjModel) -> bool:
    """Whether a marker is for a `Ghost`: it has the shape (1, nq)."""
    return marker.shape == (1, model.nq) and model.nq != 3


def draw_marker(scene: mujoco.MjvScene, marker: np.ndarray, style: np.ndarray) -> None:
    """Add a point, a disc or an arrow to a scene. `style` is red, green, blue, alpha and size."""
    geom = scene.geoms[scene.ngeom]
    points = marker.ravel()[: marker.size // 3 * 3].reshape(-1, 3).astype(float)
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
