"""Adding what a bare robot file lacks: the right mounting, a floor, light, a camera and an IMU."""

import mujoco
import numpy as np

from rlpipe.errors import UserError
from rlpipe.robots.geometry import Geom, Joint, fixed_colliders

SKY = [0.8, 0.87, 0.95]
HIDDEN = 3  # the first group of geoms that is not drawn


def mount(spec: mujoco.MjSpec, base: str, floating: bool, changes: list[str]) -> None:
    """Give the base a free joint if it is to be `floating`, and otherwise remove its free joint."""
    body = spec.body(base)
    free = [joint for joint in body.joints if joint.type == Joint.mjJNT_FREE]
    if floating and not free:
        if body.parent.name != spec.worldbody.name:
            raise UserError(f"robot.base: '{base}' must be a child of the world to move freely.")
        held = [joint.name for joint in body.joints]
        for joint in list(body.joints):
            spec.delete(joint)
        body.add_freejoint(name=f"{base}_free")
        instead = f" in place of {', '.join(held)}" if held else ""
        changes.append(f"Gave '{base}' a free joint{instead}.")
    elif free and not floating:
        spec.delete(free[0])
        changes.append(f"Fixed '{base}' to the world.")


def find_floor(spec: mujoco.MjSpec) -> mujoco.MjsGeom | None:
    """The first plane of the spec, if it has one."""
    return next((geom for geom in spec.geoms if geom.type == Geom.mjGEOM_PLANE), None)


def height_fields(model: mujoco.MjModel) -> list[int]:
    """The fixed height-field colliders, which are the file's own terrain."""
    return [g for g in fixed_colliders(model) if model.geom_type[g] == int(Geom.mjGEOM_HFIELD)]


def height_field_minima(model: mujoco.MjModel, data: mujoco.MjData) -> list[float]:
    """The lowest z of each height field in m. A floor above that would cover part of it."""
    return [round(float(data.geom_xpos[geom, 2]), 3) for geom in height_fields(model)]


def add_floor(spec: mujoco.MjSpec, height: float, changes: list[str], name: str = "floor") -> None:
    """Add a checkered plane at z = `height`."""
    spec.add_texture(
        name="rlpipe_tiles",
        type=mujoco.mjtTexture.mjTEXTURE_2D,
        builtin=mujoco.mjtBuiltin.mjBUILTIN_CHECKER,
        rgb1=[0.56, 0.62, 0.69],
        rgb2=[0.5, 0.56, 0.64],
        width=128,
        height=128,
    )
    material = spec.add_material(name="rlpipe_tiles", texuniform=True, texrepeat=[2, 2])
    material.textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "rlpipe_tiles"
    material.specular = 0
    spec.worldbody.add_geom(
        name=f"rlpipe_{name}" if spec.geom(name) else name,
        type=Geom.mjGEOM_PLANE,
        size=[0, 0, 0.5],
        pos=[0, 0, height],
        material="rlpipe_tiles",
        rgba=[0.5, 0.5, 0.5, 1],  # MuJoCo's default, which lets the material show
        contype=1,
        conaffinity=1,
        condim=3,
        group=0,
    )
    changes.append(f"Added a floor at z = {height:.3g}.")


def add_visuals(spec: mujoco.MjSpec, base: str, size: float) -> None:
    """Add a light, a sky, a camera and visible geoms where they are lacking. No physics changes."""
    geoms = spec.body(base).find_all("geom")
    if not any(geom.group < HIDDEN for geom in geoms):  # the file has no visual geoms
        for geom in geoms:
            geom.group = HIDDEN - 1
    if not any(light.type == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL for light in spec.lights):
        for light in list(spec.lights):
            spec.delete(light)
        spec.visual.headlight.ambient = [0.4] * 3
        spec.visual.headlight.diffuse = [0.3] * 3
        spec.worldbody.add_light(
            type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL,
            pos=[0, 0, 4],
            dir=[-0.3, 0.4, -1],
            diffuse=[0.55] * 3,
            castshadow=False,  # shadows reach only a metre or so from a light
        )
    if not any(texture.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX for texture in spec.textures):
        spec.add_texture(
            name="rlpipe_sky",
            type=mujoco.mjtTexture.mjTEXTURE_SKYBOX,
            builtin=mujoco.mjtBuiltin.mjBUILTIN_GRADIENT,
            rgb1=[0.45, 0.62, 0.88],
            rgb2=SKY,
            width=64,
            height=384,
        )
    if not spec.cameras:
        spec.body(base).add_camera(
            name="tracking",
            mode=mujoco.mjtCamLight.mjCAMLIGHT_TRACKCOM,
            pos=size * np.array([0, -3, 1.2]),
            xyaxes=[1, 0, 0, 0, 0.4, 1],
        )


def add_imu(spec: mujoco.MjSpec, base: str) -> None:
    """Add a gyro, a velocimeter and an accelerometer in the base frame, for robot.sensors."""
    if spec.site("base_imu"):
        return
    spec.body(base).add_site(name="base_imu", group=5)
    for name, kind in (
        ("base_gyro", mujoco.mjtSensor.mjSENS_GYRO),
        ("base_velocimeter", mujoco.mjtSensor.mjSENS_VELOCIMETER),
        ("base_accelerometer", mujoco.mjtSensor.mjSENS_ACCELEROMETER),
    ):
        if not spec.sensor(name):
            spec.add_sensor(
                name=name, type=kind, objtype=mujoco.mjtObj.mjOBJ_SITE, objname="base_imu"
            )
