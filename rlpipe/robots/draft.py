"""A model that is being edited, together with its default pose."""

from dataclasses import dataclass, field

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.infer import motors
from rlpipe.robots.load import source


@dataclass
class Draft:
    """An editable spec, the log of changes to it, and the pose in which it is examined.

    Joint positions and controls are kept by name, since ids shift with every edit.
    """

    spec: mujoco.MjSpec
    changes: list[str]
    angles: dict[str, np.ndarray] = field(default_factory=dict)
    controls: dict[str, float] = field(default_factory=dict)

    def compile(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        """Compile the spec as it is now. Returns the model, and data in the draft's pose."""
        model = source.compile_spec(self.spec)
        data = mujoco.MjData(model)
        for name, value in self.angles.items():
            if self.spec.joint(name):
                data.joint(name).qpos = value
        return model, geometry.posed(model, data.qpos)

    def set_pose(self, model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
        """Make `qpos` the draft's pose. Returns data in that pose."""
        data = geometry.posed(model, qpos)
        self.angles = {model.joint(j).name: data.joint(j).qpos.copy() for j in range(model.njnt)}
        return data

    def add_home(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        """Add the keyframe `home`: the pose of `data`, with servo targets that hold it."""
        ctrl = [self.controls.get(model.actuator(index).name, 0) for index in range(model.nu)]
        for joint, actuator, ratio in motors.find_motors(model, data):
            holds = motors.is_servo(model, actuator)
            if ratio is None:
                ctrl[actuator] = data.qpos[model.jnt_qposadr[joint]] if holds else 0
            elif holds:
                ctrl[actuator] = data.actuator_length[actuator]
        self.spec.add_key(name="home", qpos=data.qpos, ctrl=ctrl)

    def delete_keyframes(self) -> None:
        """Delete all keyframes. Their sizes would not fit once joints or actuators are added."""
        for keyframe in list(self.spec.keys):
            self.spec.delete(keyframe)
        self.spec.nkey = 0
