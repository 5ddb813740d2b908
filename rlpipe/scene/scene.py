"""A stored model, opened for simulation: what terms see as `state.scene` and `state.robot`."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from rlpipe.config.parts import EnvSettings
from rlpipe.config.sections.terrain import Terrain
from rlpipe.robots.drives import set_drives
from rlpipe.robots.geometry import colliders, fixed_colliders, subtree
from rlpipe.robots.load.source import compile_spec
from rlpipe.robots.names import matching
from rlpipe.robots.robot import Robot
from rlpipe.scene import store
from rlpipe.scene.cameras import Mounted, mount_cameras
from rlpipe.scene.contacts import ContactTable, add_contact_sensors
from rlpipe.scene.lean import drop_visual_meshes
from rlpipe.scene.motion.clip import Clip
from rlpipe.scene.terrain.geoms import floor_of, ground_of, solids_of
from rlpipe.scene.terrain.ground import Ground
from rlpipe.scene.terrain.starts import find_starts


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
    cameras: dict[str, Mounted] = field(default_factory=dict)
    policy: Path | None = None  # the copy of `task.policy`
    robot_values: Mapping[str, Any] = field(default_factory=dict)  # the config's `robot`, resolved

    @cached_property
    def ground(self) -> int:
        """The floor's geom: the first plane, or the height field that has taken its place."""
        return floor_of(self.spec, self.terrain.is_uneven).id

    @cached_property
    def relief(self) -> Ground | None:
        """The shape of the terrain, if there is one."""
        return ground_of(self.spec, self.model) if self.terrain.is_uneven else None

    @cached_property
    def starts(self) -> np.ndarray:
        """(kinds, levels, n, 5): the places on the terrain where the robot can start."""
        robot = self.robots[0]
        assert robot.info.height
        radius = np.linalg.norm(robot.footprint, axis=1).max() + 0.4 * robot.info.height
        return find_starts(
            ground_of(self.spec, self.model), self.terrain, radius, robot.info.height
        )

    def on(self, relief: Ground) -> "Scene":
        """A copy of the scene whose terms see the ground `relief` in place of the model's."""
        scene = copy.copy(self)
        vars(scene)["relief"] = relief
        return scene

    @property
    def is_level(self) -> bool:
        """Whether the ground is a level floor, with no terrain or scenery."""
        return not (self.relief or len(self.scenery))

    @cached_property
    def scenery(self) -> np.ndarray:
        """The fixed geoms that a robot can stand on, besides a level floor or a terrain."""
        model = self.model
        own = {part for robot in self.robots for part in subtree(model, robot.base)}
        geoms = [g for g in fixed_colliders(model) if model.geom_bodyid[g] not in own]
        if not model.geom_quat[self.ground, 1:3].any() or self.terrain.is_uneven:
            geoms = sorted(set(geoms) - {self.ground, *solids_of(model)})
        # Leave out the geoms that cannot collide with a robot.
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
    folder: Path,
    config: EnvSettings,
    drives: Mapping[str, str] | None = None,
    training: bool = False,
) -> Scene:
    """Open the model in `folder`, with only the sensors that are read.

    A scene for `training` is never drawn, so its visual meshes are dropped, unless a camera, a
    sensor or a fluid may need them. `drives` is passed to `set_drives`.
    """
    spec = store.load_spec(folder)
    used = matching(config.robot.sensors, [sensor.name for sensor in spec.sensors], "robot.sensors")
    for sensor in list(spec.sensors):
        if sensor.name not in used:
            spec.delete(sensor)
    if training and not (
        used or config.task.cameras or spec.option.density or spec.option.viscosity
    ):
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
    clip = store.stored_clip(folder)
    cameras = mount_cameras(spec, robots[0], task.cameras, task.control_dt) if task.cameras else {}
    return Scene(
        model,
        robots,
        config.terrain,
        task.control_dt,
        substeps,
        spec,
        contacts,
        clip,
        training,
        cameras,
        policy=folder / store.POLICY if task.policy else None,
        robot_values=dict(config.robot),
    )
