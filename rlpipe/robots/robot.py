"""A view of one robot in a compiled model: what terms see as `state.robot`."""

from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np

from rlpipe.robots.description import Agent
from rlpipe.robots.geometry import Joint, at_home, joints_to, to_local
from rlpipe.robots.infer import linkage, motors


@dataclass(frozen=True, eq=False)
class Robot:
    """One agent's part of the model. Arrays are in the order of `joints`, which is the action's."""

    model: mujoco.MjModel
    info: Agent

    @property
    def joints(self) -> list[str]:
        """The names of the joints that the policy moves."""
        return self.info.joints

    @cached_property
    def base(self) -> int:
        """The id of the base body."""
        return self.model.body(self.info.base).id

    @cached_property
    def root(self) -> tuple[int, int]:
        """The first index of the base's free joint in qpos, and in qvel."""
        joint = self.model.body_jntadr[self.base]
        if joint < 0 or self.model.jnt_type[joint] != int(Joint.mjJNT_FREE):
            raise ValueError(f"the base '{self.info.base}' has no free joint")
        return int(self.model.jnt_qposadr[joint]), int(self.model.jnt_dofadr[joint])

    @cached_property
    def joint_ids(self) -> np.ndarray:
        """(joints,): the joints' ids in the model."""
        return np.array([self.model.joint(name).id for name in self.joints])

    @cached_property
    def qpos_ids(self) -> np.ndarray:
        """(joints,): the joints' indices in qpos."""
        return self.model.jnt_qposadr[self.joint_ids]

    @cached_property
    def dof_ids(self) -> np.ndarray:
        """(joints,): the joints' indices in qvel."""
        return self.model.jnt_dofadr[self.joint_ids]

    @cached_property
    def actuator_ids(self) -> np.ndarray:
        """(joints,): the id of each joint's actuator."""
        return np.array([self.model.actuator(name).id for name in self.info.actuators])

    @cached_property
    def default_pose(self) -> np.ndarray:
        """(joints,): the joint positions of the keyframe `home`, in rad or m."""
        return self.model.key("home").qpos[self.qpos_ids]

    @cached_property
    def has_angle(self) -> np.ndarray:
        """(joints,): whether a joint's position is meaningful, which a wheel's is not."""
        return ~np.isin(self.joints, self.info.wheels)

    @cached_property
    def in_carried_arm(self) -> np.ndarray:
        """(joints,): whether a joint moves the tool of a legged robot's arm."""
        carries = self.info.feet and self.info.hand
        arm = joints_to(self.model, self.model.body(self.info.hand).id) if carries else []
        return np.isin(self.joint_ids, arm)

    @cached_property
    def followers(self) -> np.ndarray:
        """(joints, nq): the change of qpos, per unit of each joint, that keeps loops closed."""
        driven = self.joint_ids.tolist()
        return linkage.followers(self.model, self.model.key("home").qpos, driven).astype(np.float32)

    @cached_property
    def moments(self) -> np.ndarray:
        """(joints, nv): each actuator's speed per unit of qvel, in the default pose."""
        return motors.moments(self.model, at_home(self.model))[self.actuator_ids].astype(np.float32)

    @cached_property
    def foot_ids(self) -> np.ndarray:
        """(feet,): the ids of the foot bodies."""
        return np.array([self.model.body(foot.body).id for foot in self.info.feet])

    @cached_property
    def sole_geoms(self) -> list[int]:
        """The ids of the geoms of all soles."""
        return [self.model.geom(name).id for foot in self.info.feet for name in foot.geoms]

    @cached_property
    def soles(self) -> np.ndarray:
        """(feet, 3): the middle of each sole in its body's frame, in m."""
        return np.array([np.mean(foot.spheres, axis=0)[:3] for foot in self.info.feet], np.float32)

    @cached_property
    def footprint(self) -> np.ndarray:
        """(feet, 2): the soles' x and y from their mean in the default pose; m, base frame."""
        data, feet = at_home(self.model), self.foot_ids
        arms = np.einsum("fij,fj->fi", data.xmat[feet].reshape(-1, 3, 3), self.soles)
        places = to_local(data, self.base, data.xpos[feet] + arms)[:, :2]
        return (places - places.mean(axis=0)).astype(np.float32)

    @cached_property
    def toes(self) -> np.ndarray:
        """(feet, 3): the direction in each foot's frame that points ahead in the default pose."""
        frames = at_home(self.model).xmat.reshape(-1, 3, 3)
        return (frames[self.base, :, 0] @ frames[self.foot_ids]).astype(np.float32)

    @cached_property
    def effort_limits(self) -> np.ndarray:
        """(joints,): the motors' limits in N m or N; infinite where the model sets none."""
        pairs = zip(self.joint_ids, self.actuator_ids, strict=True)
        return np.array([motors.effort_limit(self.model, *pair) for pair in pairs])

    @property
    def gains(self) -> tuple[np.ndarray, np.ndarray]:
        """The stiffness kp and the damping kd of each joint's servo, in the nominal model."""
        return motors.servo_gains(self.model, self.actuator_ids)
