"""A stored model, opened for simulation: what terms see as `state.scene` and `state.robot`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.config.schema import Config, Terrain
from rlpipe.robots.description import Agent
from rlpipe.robots.drives import set_drives
from rlpipe.robots.geometry import Geom, Joint, colliders, fixed_colliders, posed, subtree, to_local
from rlpipe.robots.infer import linkage, motors
from rlpipe.robots.load.source import compile_spec
from rlpipe.robots.names import matching
from rlpipe.scene import store
from rlpipe.scene.contacts import ContactTable, add_contact_sensors
from rlpipe.scene.lean import drop_visual_meshes
from rlpipe.scene.motion.clip import Clip


@dataclass(frozen=True, eq=False)
class Robot:
    """One agent's part of the model. Arrays are in the order of `joints`, which is the action's."""

    model: mujoco.MjModel
    info: Agent

    @property
    def joints(self) -> list[str]:
        return self.info.joints

    @cached_property
    def base(self) -> int:
        return self.model.body(self.info.base).id

    @cached_property
    def root(self) -> tuple[int, int]:
        """Where the base's free joint starts in qpos and in qvel."""
        joint = self.model.body_jntadr[self.base]
        if joint < 0 or self.model.jnt_type[joint] != int(Joint.mjJNT_FREE):
            raise ValueError(f"the base '{self.info.base}' has no free joint")
        return int(self.model.jnt_qposadr[joint]), int(self.model.jnt_dofadr[joint])

    @cached_property
    def joint_ids(self) -> np.ndarray:
        return np.array([self.model.joint(name).id for name in self.joints])

    @cached_property
    def qpos_ids(self) -> np.ndarray:
        return self.model.jnt_qposadr[self.joint_ids]

    @cached_property
    def dof_ids(self) -> np.ndarray:
        return self.model.jnt_dofadr[self.joint_ids]

    @cached_property
    def actuator_ids(self) -> np.ndarray:
        return np.array([self.model.actuator(name).id for name in self.info.actuators])

    @cached_property
    def default_pose(self) -> np.ndarray:
        return self.model.key("home").qpos[self.qpos_ids]

    @cached_property
    def has_angle(self) -> np.ndarray:
        """False for a wheel, whose angle means nothing."""
        return ~np.isin(self.joints, self.info.wheels)

    @cached_property
    def followers(self) -> np.ndarray:
        """(joints, nq): how the rest of qpos follows small moves of these, to keep loops closed."""
        driven = self.joint_ids.tolist()
        return linkage.followers(self.model, self.model.key("home").qpos, driven).astype(np.float32)

    @cached_property
    def moments(self) -> np.ndarray:
        """(joints, nv): each actuator's speed per unit of qvel, in the default pose."""
        model, data = self.model, posed(self.model, self.model.key("home").qpos)
        dense = np.zeros((model.nu, model.nv))
        rows = data.moment_rownnz, data.moment_rowadr, data.moment_colind
        mujoco.mju_sparse2dense(dense, data.actuator_moment, *rows)
        return dense[self.actuator_ids].astype(np.float32)

    @cached_property
    def foot_ids(self) -> np.ndarray:
        return np.array([self.model.body(foot.body).id for foot in self.info.feet])

    @cached_property
    def soles(self) -> np.ndarray:
        """(feet, 3): m, the middle of each sole in its body's frame."""
        return np.array([np.mean(foot.spheres, axis=0)[:3] for foot in self.info.feet], np.float32)

    @cached_property
    def footprint(self) -> np.ndarray:
        """(feet, 2): m ahead and to the left of their middle, of the soles in the default pose."""
        data, feet = posed(self.model, self.model.key("home").qpos), self.foot_ids
        arms = np.einsum("fij,fj->fi", data.xmat[feet].reshape(-1, 3, 3), self.soles)
        places = to_local(data, self.base, data.xpos[feet] + arms)[:, :2]
        return (places - places.mean(axis=0)).astype(np.float32)

    @cached_property
    def toes(self) -> np.ndarray:
        """(feet, 3): the direction in each foot's frame that points ahead in the default pose."""
        frames = posed(self.model, self.model.key("home").qpos).xmat.reshape(-1, 3, 3)
        return (frames[self.base, :, 0] @ frames[self.foot_ids]).astype(np.float32)

    @cached_property
    def effort_limits(self) -> np.ndarray:
        """N m or N; infinite where the model sets none."""
        pairs = zip(self.joint_ids, self.actuator_ids, strict=True)
        return np.array([motors.effort_limit(self.model, *pair) for pair in pairs])


@dataclass(frozen=True, eq=False)
class Scene:
    """The compiled model, with its robots, ground and contacts."""

    model: mujoco.MjModel
    robots: tuple[Robot, ...]
    terrain: Terrain
    control_dt: float
    substeps: int
    spec: mujoco.MjSpec  # what `model` was compiled from
    contacts: dict[tuple[int, str], ContactTable] = field(default_factory=dict)  # by agent, name
    clip: Clip | None = None
    training: bool = False

    @cached_property
    def ground(self) -> int:
        """The floor's geom: the first plane, or the rough terrain that has taken its place."""
        model = self.model
        if self.terrain.kind == "flat":
            return int(np.flatnonzero(model.geom_type == int(Geom.mjGEOM_PLANE))[0])
        laid = model.geom_dataid == model.hfield("terrain").id
        return int(np.flatnonzero(laid & (model.geom_type == int(Geom.mjGEOM_HFIELD)))[0])

    @cached_property
    def scenery(self) -> np.ndarray:
        """The fixed geoms that a robot can stand on, besides a level floor."""
        model = self.model
        own = {part for robot in self.robots for part in subtree(model, robot.base)}
        geoms = [g for g in fixed_colliders(model) if model.geom_bodyid[g] not in own]
        if not model.geom_quat[self.ground, 1:3].any() or self.terrain.kind != "flat":
            geoms = [geom for geom in geoms if geom != self.ground]
        # Scenery that only other things collide with carries no robot.
        if not (solid := colliders(model, sorted(own))):
            return np.array(geoms, int)
        contype, affinity = (
            np.bitwise_or.reduce(mask[solid])
            for mask in (model.geom_contype, model.geom_conaffinity)
        )
        meets = (model.geom_contype & affinity | model.geom_conaffinity & contype) != 0
        meets[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
        return np.array([geom for geom in geoms if meets[geom]], int)


def open_scene(
    folder: Path, config: Config, drives: Mapping[str, str] | None = None, training: bool = False
) -> Scene:
    """The model in `folder`, with only the sensors that are read. See `set_drives` for `drives`.

    Nothing draws a scene for `training`, so it goes without the meshes that only a picture needs.
    """
    spec = store.load_spec(folder)
    used = matching(config.robot.sensors, [sensor.name for sensor in spec.sensors], "robot.sensors")
    for sensor in list(spec.sensors):
        if sensor.name not in used:
            spec.delete(sensor)
    if training and not (used or spec.option.density or spec.option.viscosity):
        drop_visual_meshes(spec)
    for body in spec.bodies[1:]:  # a "simple" body's mass is cached, and could not be randomised
        body.simple = False
    model = compile_spec(spec)
    agents, task = store.load_description(folder).agents, config.task
    contacts = add_contact_sensors(spec, model, agents, task.contacts)
    if drives:
        set_drives(spec, model, drives)
    if contacts or drives:
        model = compile_spec(spec)
    robots = tuple(Robot(model, agent) for agent in agents)
    substeps = max(config.robot.substeps, round(task.control_dt / model.opt.timestep))
    setting = config.terrain, task.control_dt, substeps, spec, contacts
    return Scene(model, robots, *setting, store.stored_clip(folder), training)
