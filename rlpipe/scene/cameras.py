"""Depth cameras in a model: where they sit, the rays of their pixels, and their MuJoCo sensors."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rlpipe.config.sections.cameras import Camera
from rlpipe.errors import UserError, suggest
from rlpipe.robots import geometry
from rlpipe.robots.names import names_of
from rlpipe.robots.robot import Robot

DEPTHS = 1 << int(mujoco.mjtRayDataField.mjRAYDATA_DEPTH)
DIRECTIONS = 1 << int(mujoco.mjtRayDataField.mjRAYDATA_DIR)
# A MuJoCo camera looks along its -z, with y up. These are its axes in (ahead, left, up).
OPTICAL = np.array([[0, 0, -1], [-1, 0, 0], [0, 1, 0]])


class Mounted(NamedTuple):
    """A camera on a body, with MuJoCo's axes."""

    config: Camera
    body: int
    pos: np.ndarray  # in the body's frame
    quat: np.ndarray
    lens: dict[str, Any]  # attributes of an MjsCamera
    rays: np.ndarray  # (pixels, 3): unit vectors in the camera's frame, row by row from the top
    period: int  # control steps from one frame to the next

    @property
    def unseen(self) -> int:
        """The body that the camera's rays ignore: its own, or -1 if that is the world."""
        return self.body or -1


def mount_cameras(
    spec: mujoco.MjSpec, robot: Robot, cameras: Mapping[str, Camera], control_dt: float
) -> dict[str, Mounted]:
    """Place `task.cameras` on a robot, whose model is `spec` compiled."""
    mounted = {}
    for name, config in cameras.items():
        try:
            period = 1 / (config.rate_hz * control_dt)
            if abs(period - round(period)) > 0.01 * period:
                fitting = 1 / (control_dt * np.ceil(period))
                raise UserError(
                    f"rate_hz must be the control rate, {1 / control_dt:g} Hz, over a whole "
                    f"number, such as {fitting:.4g}."
                )
            place = (
                _from_file(spec, robot.model, config) if config.camera else _added(robot, config)
            )
            lens = place[-1] | {"resolution": config.resolution}
            mounted[name] = Mounted(config, *place[:-1], lens, _rays(lens), round(period))
            _require_view(robot.model, mounted[name])
        except UserError as error:
            raise UserError(f"task.cameras.{name}: {error}") from None
    return mounted


def add_sensors(
    spec: mujoco.MjSpec, model: mujoco.MjModel, cameras: Mapping[str, Mounted], dt: float
) -> None:
    """Add each camera to a spec, with a rangefinder of its name. `dt` is the control step."""
    bodies = {name: model.body(camera.body).name for name, camera in cameras.items()}
    for name, camera in cameras.items():
        own = f"rlpipe_camera_{name}"
        # A rangefinder does not see its own body, and the world's has the floor.
        body = spec.body(bodies[name]) if camera.body else spec.worldbody.add_body(name=own)
        added = body.add_camera(name=own, pos=camera.pos, quat=camera.quat, **camera.lens)
        added.mode, added.proj = mujoco.mjtCamLight.mjCAMLIGHT_FIXED, 0
        if spec.sensor(name):
            raise UserError(f"task.cameras.{name}: the robot has a sensor of that name. Rename it.")
        sensor = _rangefinder(spec, name, own, DEPTHS)
        sensor.nsample, sensor.interval = 1, [camera.period * dt, 0]


def _rangefinder(spec: mujoco.MjSpec, name: str, camera: str, data: int) -> mujoco.MjsSensor:
    sensor = spec.add_sensor(name=name, type=mujoco.mjtSensor.mjSENS_RANGEFINDER)
    sensor.objtype, sensor.objname, sensor.intprm[0] = mujoco.mjtObj.mjOBJ_CAMERA, camera, data
    return sensor


Place = tuple[int, np.ndarray, np.ndarray, dict[str, Any]]


def _from_file(spec: mujoco.MjSpec, model: mujoco.MjModel, config: Camera) -> Place:
    if config.camera not in (known := names_of(model, "camera")):
        raise UserError(
            f"the robot has no camera '{config.camera}'. {suggest(str(config.camera), known)}"
        )
    own, compiled = spec.camera(config.camera), model.camera(config.camera)
    if own.mode != mujoco.mjtCamLight.mjCAMLIGHT_FIXED or int(own.proj):
        raise UserError(f"'{own.name}' must be fixed to its body, and have a perspective.")
    lens = {"fovy": own.fovy}
    if any(own.sensor_size):  # in lengths, which hold at any resolution
        focal, principal = np.split(model.cam_intrinsic[compiled.id], 2)
        lens = {
            "sensor_size": own.sensor_size,
            "focal_length": focal,
            "principal_length": principal,
        }
    return int(compiled.bodyid[0]), compiled.pos.copy(), compiled.quat.copy(), lens


def _added(robot: Robot, config: Camera) -> Place:
    from scipy.spatial.transform import Rotation  # slow to import

    body, origin, axes = _mount(robot, str(config.mount))
    aim = Rotation.from_euler("xyz", config.rpy_deg or (0, 0, 0), degrees=True).as_matrix()
    quat = Rotation.from_matrix(axes @ aim @ OPTICAL).as_quat(scalar_first=True)
    width, height = config.resolution
    fovy = 2 * np.arctan(np.tan(np.radians(config.fov_deg or 0) / 2) * height / width)
    return body, origin + axes @ (config.pos or (0, 0, 0)), quat, {"fovy": np.degrees(fovy)}


def _mount(robot: Robot, name: str) -> tuple[int, np.ndarray, np.ndarray]:
    """A mount's body, and in that its origin and its axes (ahead, left, up) as columns."""
    model, info = robot.model, robot.info
    if name == "front":
        data = geometry.at_home(model)
        shapes = geometry.link_colliders(model, robot.base)
        ends = [np.zeros((1, 3))]
        for spheres in (geometry.outline(model, data, geom) for geom in shapes):
            ends.append(geometry.to_local(data, robot.base, spheres[:, :3]) + spheres[:, 3:])
        return robot.base, np.array([np.vstack(ends)[:, 0].max(), 0, 0]), np.eye(3)
    if name == "tool":
        if not info.tool_axes:
            raise UserError("mount=tool is for an arm at a table. Name a body.")
        points, closes = info.tool_axes
        axes = np.column_stack([points, closes, np.cross(points, closes)])
        return model.body(info.hand).id, np.array(info.tip), axes
    if name not in (bodies := names_of(model, "body")):
        raise UserError(f"there is no mount '{name}'. {suggest(name, ['front', 'tool', *bodies])}")
    return model.body(name).id, np.zeros(3), np.eye(3)


def _rays(lens: Mapping[str, Any]) -> np.ndarray:
    """(pixels, 3): the ray directions of MuJoCo's rangefinder, read from a camera in a sphere."""
    spec = mujoco.MjSpec()
    spec.worldbody.add_geom(size=[1, 0, 0])
    spec.worldbody.add_body().add_camera(name="camera", **lens)
    _rangefinder(spec, "rays", "camera", DIRECTIONS)
    model = spec.compile()
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    return data.sensordata.reshape(-1, 3).copy()


def _require_view(model: mujoco.MjModel, camera: Mounted) -> None:
    """Raise if the robot itself blocks most of the view, in the default pose."""
    data, turn = geometry.at_home(model), np.zeros(9)
    mujoco.mju_quat2Mat(turn, camera.quat)
    rays = camera.rays @ (data.xmat[camera.body].reshape(3, 3) @ turn.reshape(3, 3)).T
    origin = geometry.to_world(data, camera.body, camera.pos)
    hit, ways = np.zeros(len(rays), np.int32), np.zeros(len(rays))
    mujoco.mj_multiRay(
        model, data, origin, rays.ravel(), None, True, camera.unseen, hit, ways, None, len(rays), 1
    )
    blocked = hit[(ways >= 0) & (ways < max(camera.config.range_m[0], 0.03))]
    if len(blocked) > 0.8 * len(rays):
        geom = model.geom(np.bincount(blocked).argmax())
        raise UserError(
            f"its view is blocked by '{geom.name}', of '{model.body(geom.bodyid[0]).name}'. "
            "Move it with pos, or mount it on that body."
        )
