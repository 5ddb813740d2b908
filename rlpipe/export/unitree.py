"""Exporting a blind walking policy for Unitree's controller (unitree_rl_lab, folder `deploy`).

The controller sets the gains of all motors, so the files also list those that only hold a pose.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import yaml

from rlpipe.config.schema import HeldMotor
from rlpipe.env import observations
from rlpipe.env.protocol import Input
from rlpipe.env.task import sensing
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.task.commands import limits_of
from rlpipe.evaluate.policies import Policy
from rlpipe.export.description import ctrl_limits
from rlpipe.export.graph import gates_in
from rlpipe.export.joint_law import joint_law, passive_damping, unlike_law
from rlpipe.export.motor_map import MotorMap
from rlpipe.robots.infer.motors import driven_joints, is_servo
from rlpipe.robots.names import some
from rlpipe.robots.robot import Robot
from rlpipe.tasks.walking import gait_phase

TERMS = {
    observations.base_ang_vel: "base_ang_vel",
    observations.projected_gravity: "projected_gravity",
    observations.joint_pos: "joint_pos_rel",
    observations.joint_vel: "joint_vel_rel",
    observations.last_action: "last_action",
    observations.command: "velocity_commands",
    gait_phase: "gait_phase",
}
PER_JOINT = ("joint_pos_rel", "joint_vel_rel", "last_action")
RANGES = {"lin_vel_x": "vx", "lin_vel_y": "vy", "ang_vel_z": "yaw"}
HOW_TO_MAP = (
    "the robot is not a Go1, Go2 or G1, so its motor numbers are unknown. List its joints in motor "
    "order: rlpipe export exp_dir=RUN 'export.motors=[JOINT_OF_MOTOR_0,JOINT_OF_MOTOR_1,...]'"
)


def why_unsupported(task: BoundTask, policy: Policy) -> str | None:
    """Why Unitree's controller cannot run this policy, or None if it can."""
    robot, model = task.scene.robots[0], task.scene.model
    terms = task.groups[policy.algorithm.actor_group]
    names = [TERMS.get(term.function) for term in terms.values()]
    if unknown := [own for own, name in zip(terms, names, strict=True) if name is None]:
        return f"it cannot measure {', '.join(unknown)}"
    if len(set(names)) < len(names):
        return "it has each observation only once"
    if policy.algorithm.carry_size:
        return "it cannot carry a recurrent state; use network=mlp, with a history"
    if list(limits_of(task.commands, task.scene).get("velocity", {})) != list(RANGES.values()):
        return "its only command is a velocity, with the ranges vx, vy and yaw"
    if len(task.commands) > 1:
        return "its only command is a velocity"
    on_joints = (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)).all()
    servos = all(is_servo(model, actuator) for actuator in range(model.nu))
    if task.config.actions or robot.info.wheels or not (on_joints and servos):
        return "it drives position servos on joints, and nothing else"
    if joints := unlike_law(robot):
        return f"no PD law gives the torques that the model puts on {some(joints)}"
    if (robot.info.axes.get("up", "+z"), robot.info.axes.get("forward", "+x")) != ("+z", "+x"):
        return "it takes the IMU's axes as they are, and the policy's base frame is rotated"
    gates = [
        (term, gate if gate in terms else sensing.JOINED)
        for term in terms.values()
        for gate in sensing.gates_of(term, terms, task.commands)
    ]
    if any(terms[gate].config.history < term.config.history for term, gate in gates):
        return "a gate needs a history as long as that of the term it gates"
    return None


@dataclass(frozen=True)
class Controller:
    """The contents of deploy.onnx and deploy.yaml.

    Their joints are the policy's, then the model's others, and then those that the model lacks.
    """

    task: BoundTask
    policy: Policy
    motor_map: MotorMap

    @property
    def robot(self) -> Robot:
        """The task's robot."""
        return self.task.scene.robots[0]

    @property
    def actuators(self) -> list[int]:
        """The ids of the model's actuators, in the order of the files' joints."""
        own = self.robot.actuator_ids.tolist()
        return own + [index for index in range(self.task.scene.model.nu) if index not in own]

    @property
    def held(self) -> dict[int, HeldMotor]:
        """The motors that the model lacks, by their numbers."""
        motors = enumerate(self.motor_map.motors)
        return {number: motor for number, motor in motors if isinstance(motor, HeldMotor)}

    @property
    def width(self) -> int:
        """The number of joints in the files."""
        return len(self.actuators) + len(self.held)

    @property
    def inputs(self) -> dict[str, Input]:
        """Each of the actor's terms by its name, with the controller's name and size for it."""
        group, found = self.policy.algorithm.actor_group, {}
        for own, size, frames in self.task.inputs[group]:
            name = TERMS[self.task.groups[group][own].function]
            found[own] = Input(name, self.width if name in PER_JOINT else size, frames)
        return found

    @property
    def obs_size(self) -> int:
        """The length of the input `obs`."""
        return sum(size * frames for _, size, frames in self.inputs.values())

    def act(self, obs: jax.Array) -> list[jax.Array]:
        """The function in deploy.onnx. `obs` is (1, n): term after term, oldest frame first."""
        algorithm, joints = self.policy.algorithm, len(self.task.action_names)
        terms, raw, start = self.task.groups[algorithm.actor_group], {}, 0
        for own, (name, size, frames) in self.inputs.items():
            rows = obs[0, start : start + size * frames].reshape(frames, size)
            raw[own], start = rows[:, :joints] if name in PER_JOINT else rows, start + size * frames
        gates = {own: sensing.gates_of(terms[own], terms, self.task.commands) for own in raw}
        parts = [sensing.gated(raw[own], gates[own], gates_in(self.task, raw)) for own in raw]
        seen = jnp.concatenate([part.reshape(1, -1) for part in parts], axis=1)
        mean, _ = algorithm.apply(self.policy.weights, jnp.zeros((1, 0)), seen)
        action = jnp.clip(mean, -self.policy.action_clip, self.policy.action_clip)
        held = np.zeros((1, self.width - joints), np.float32)
        return [jnp.concatenate([action, held], axis=1) if held.size else action]

    def settings(self) -> str:
        """The text of deploy.yaml. Gains are in the motors' order, and the rest in the policy's."""
        model, ids, held = self.task.scene.model, self.actuators, self.held
        joints, law, motors = driven_joints(model), joint_law(self.robot), self.motor_map.motors
        places = [motors.index(joints[index]) for index in ids] + list(held)
        gains = np.zeros((len(motors), 2))
        held_gains = [(motor.kp, motor.kd) for motor in held.values()]
        gains[places] = [(law.kp[i], law.kd[i]) for i in ids] + held_gains
        pose = model.key("home").qpos[model.jnt_qposadr[model.actuator_trnid[ids, 0]]]
        limits = limits_of(self.task.commands, self.task.scene)["velocity"]
        ranges = {name: limits[own] for name, own in RANGES.items()} | {"heading": None}
        values = {
            "joint_ids_map": places,
            "step_dt": self.task.config.control_dt,
            "stiffness": gains[:, 0].round(9).tolist(),
            "damping": gains[:, 1].round(9).tolist(),
            "default_joint_pos": pose.tolist() + [motor.pos for motor in held.values()],
            "commands": {"base_velocity": {"ranges": ranges}},
            "actions": {"JointPositionAction": self._action()},
            "observations": {term.name: self._term(term) for term in self.inputs.values()},
        }
        notes = [f"The motors are numbered as {self.motor_map.source}."]
        if held:
            notes.append(f"scene.xml lacks the motors {list(held)}, which hold a pose.")
        if passive_damping(self.robot).any() or (law.share < 1).any():
            notes.append("Gains and targets include the damping and the springs of its joints.")
        header = "".join(f"# {note}\n" for note in notes)
        return header + yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=100)

    def _action(self) -> dict[str, Any]:
        """The entry `JointPositionAction`, which turns an action into the motors' targets."""
        model, info, ids = self.task.scene.model, self.robot.info, self.actuators
        joints, law, held = driven_joints(model), joint_law(self.robot), self.held
        scales = np.multiply(info.action_scale, law.share[ids[: len(info.joints)]])
        offsets, poses = law.target(model.key("home").ctrl)[ids], [m.pos for m in held.values()]
        clip = law.target(ctrl_limits(self.task).T).T[ids].tolist() + [[pos, pos] for pos in poses]
        return {
            "clip": clip,
            "joint_names": [joints[index] for index in ids] + [f"motor_{n}" for n in held],
            "scale": np.pad(scales, (0, self.width - len(scales))).tolist(),
            "offset": offsets.tolist() + poses,
            "joint_ids": None,
        }

    def _term(self, term: Input) -> dict[str, Any]:
        params = {
            "velocity_commands": {"command_name": "base_velocity"},
            "gait_phase": {"period": self.robot.info.gait_period},
        }
        return {
            "params": params.get(term.name, {}),
            "clip": None,
            "scale": [1.0] * term.size,
            "history_length": term.frames,
        }
