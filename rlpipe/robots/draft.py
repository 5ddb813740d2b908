"""A model under edit."""

from dataclasses import dataclass, field

import mujoco
import numpy as np

from rlpipe.robots import geometry
from rlpipe.robots.load import source


@dataclass
class Draft:
    """Its pose is kept by name, since ids shift with every change."""

    spec: mujoco.MjSpec
    changes: list[str]
    angles: dict[str, np.ndarray] = field(default_factory=dict)
    controls: dict[str, float] = field(default_factory=dict)

    def compile(self) -> tuple[mujoco.MjModel, mujoco.MjData]:
        """The model as it now is, in its pose."""
        model = source.compile_spec(self.spec)
        data = mujoco.MjData(model)
        for name, value in self.angles.items():
            if self.spec.joint(name):
                data.joint(name).qpos = value
        return model, geometry.posed(model, data.qpos)

    def set_pose(self, model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
        """Keep this pose from now on."""
        data = geometry.posed(model, qpos)
        self.angles = {model.joint(j).name: data.joint(j).qpos.copy() for j in range(model.njnt)}
        return data
