"""A stored model, opened for simulation: what terms see as `state.scene` and `state.robot`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.config.schema import Config, Terrain
from rlpipe.robots import servos, store
from rlpipe.robots.description import Agent
from rlpipe.robots.geometry import Geom, Joint
from rlpipe.robots.names import matching
from rlpipe.robots.source import compile_spec


@dataclass(frozen=True, eq=False)
class Robot:
    """One agent's part of the model. Arrays are in the order of `joints`, which is the action's."""

    model: mujoco.MjModel
    about: Agent

    @property
    def joints(self) -> list[str]:
        return self.about.joints

    @cached_property
    def base(self) -> int:
        return self.model.body(self.about.base).id

    @cached_property
    def root(self) -> tuple[int, int]:
        """Where the base's free joint starts in qpos and in qvel."""
        joint = self.model.body_jntadr[self.base]
        if joint < 0 or self.model.jnt_type[joint] != int(Joint.mjJNT_FREE):
            raise ValueError(f"the base '{self.about.base}' has no free joint")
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
        return np.array([self.model.actuator(name).id for name in self.about.actuators])

    @cached_property
    def default_pose(self) -> np.ndarray:
        return self.model.key("home").qpos[self.qpos_ids]

    @cached_property
    def effort_limits(self) -> np.ndarray:
        """N m or N; infinite where the model sets none."""
        pairs = zip(self.joint_ids, self.actuator_ids, strict=True)
        return np.array([servos.effort_limit(self.model, *pair) for pair in pairs])


@dataclass(frozen=True, eq=False)
class Scene:
    model: mujoco.MjModel
    robots: tuple[Robot, ...]
    terrain: Terrain
    control_dt: float
    substeps: int
    spec: mujoco.MjSpec  # what `model` was compiled from

    @cached_property
    def ground(self) -> int:
        """The geom that robots stand on."""
        kinds = (int(Geom.mjGEOM_PLANE), int(Geom.mjGEOM_HFIELD))
        return int(np.flatnonzero(np.isin(self.model.geom_type, kinds))[0])


def open_scene(folder: Path, config: Config) -> Scene:
    spec = store.load_spec(folder)
    used = matching(config.robot.sensors, [sensor.name for sensor in spec.sensors], "robot.sensors")
    for sensor in list(spec.sensors):
        if sensor.name not in used:
            spec.delete(sensor)
    for body in spec.bodies[1:]:  # a "simple" body's mass is cached, and could not be randomised
        body.simple = False
    model = compile_spec(spec)
    robots = tuple(Robot(model, agent) for agent in store.load_description(folder).agents)
    return Scene(model, robots, config.terrain, config.task.control_dt, config.robot.substeps, spec)
