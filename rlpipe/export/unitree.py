"""A blind walking policy for Unitree's own controller (unitree_rl_lab, folder `deploy`).

It reads all motors and drives all motors, so joints that only hold a pose are padded in.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import yaml

from rlpipe.env import actuation, observations, sensing
from rlpipe.env.commands import limits_of
from rlpipe.env.protocol import Input
from rlpipe.env.task_env import TaskEnv
from rlpipe.evaluate.policies import Policy
from rlpipe.scene.infer.motors import is_servo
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

_LEG = ("hip_pitch", "hip_roll", "hip_yaw", "knee", "ankle_pitch", "ankle_roll")
_ARM = (
    *("shoulder_pitch", "shoulder_roll", "shoulder_yaw", "elbow"),
    *("wrist_roll", "wrist_pitch", "wrist_yaw"),
)
# The joints in the order of the SDK's motors.
MOTORS = {
    "Go1 and Go2": [
        f"{leg}_{part}_joint"
        for leg in ("FR", "FL", "RR", "RL")
        for part in ("hip", "thigh", "calf")
    ],
    "G1": [
        *(f"{side}_{part}_joint" for side in ("left", "right") for part in _LEG),
        *(f"waist_{axis}_joint" for axis in ("yaw", "roll", "pitch")),
        *(f"{side}_{part}_joint" for side in ("left", "right") for part in _ARM),
    ],
}


def obstacle(env: TaskEnv, policy: Policy) -> str | None:
    """Why that controller cannot run this policy, if it cannot."""
    robot, model = env.scene.robots[0], env.scene.model
    terms = env.task.groups[policy.algorithm.actor_group]
    names = [TERMS.get(term.function) for term in terms.values()]
    if unknown := [own for own, name in zip(terms, names, strict=True) if name is None]:
        return f"it cannot measure {', '.join(unknown)}"
    if len(set(names)) < len(names):
        return "it has each observation only once"
    if policy.algorithm.carry_size:
        return "it cannot carry a recurrent state; use network=mlp, with a history"
    if list(limits_of(env.task.commands).get("velocity", {})) != list(RANGES.values()):
        return "its only command is a velocity, with the ranges vx, vy and yaw"
    if len(env.task.commands) > 1:
        return "its only command is a velocity"
    on_joints = (model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)).all()
    servos = all(is_servo(model, actuator) for actuator in range(model.nu))
    if env.task.config.actions or robot.info.wheels or not (on_joints and servos):
        return "it drives position servos on joints, and nothing else"
    gates = [(term, gate) for term in terms.values() for gate in sensing.gates_of(term, terms)]
    if any(terms[gate].config.history < term.config.history for term, gate in gates):
        return "a gate needs a history as long as that of the term it gates"
    return None


@dataclass(frozen=True)
class Controller:
    """The two files' contents. Their joints are the policy's, and then those that hold a pose."""

    env: TaskEnv
    policy: Policy

    @property
    def actuators(self) -> list[int]:
        """The model's actuator for each joint of the files."""
        own = self.env.scene.robots[0].actuator_ids.tolist()
        return own + [index for index in range(self.env.scene.model.nu) if index not in own]

    @property
    def inputs(self) -> dict[str, Input]:
        """By the actor's name of each term: the controller's name, its width and its frames."""
        group, found = self.policy.algorithm.actor_group, {}
        for own, size, frames in self.env.spec.groups[group]:
            name = TERMS[self.env.task.groups[group][own].function]
            found[own] = Input(name, len(self.actuators) if name in PER_JOINT else size, frames)
        return found

    @property
    def obs_size(self) -> int:
        """The length of the input `obs`."""
        return sum(size * frames for _, size, frames in self.inputs.values())

    def act(self, obs: jax.Array) -> list[jax.Array]:
        """`obs` is (1, n): term after term, each with its oldest frame first."""
        algorithm, joints = self.policy.algorithm, self.env.action_size
        terms, raw, start = self.env.task.groups[algorithm.actor_group], {}, 0
        for own, (name, size, frames) in self.inputs.items():
            rows = obs[0, start : start + size * frames].reshape(frames, size)
            raw[own], start = rows[:, :joints] if name in PER_JOINT else rows, start + size * frames
        parts = [sensing.gated(raw[own], sensing.gates_of(terms[own], terms), raw) for own in raw]
        seen = jnp.concatenate([part.reshape(1, -1) for part in parts], axis=1)
        mean, _ = algorithm.apply(self.policy.weights, jnp.zeros((1, 0)), seen)
        action = jnp.clip(mean, -self.policy.action_clip, self.policy.action_clip)
        held = np.zeros((1, len(self.actuators) - joints), np.float32)
        return [jnp.concatenate([action, held], axis=1) if held.size else action]

    def settings(self) -> str:
        """The text of deploy.yaml. Gains are in the motors' order, and the rest in the policy's."""
        model, info, ids = self.env.scene.model, self.env.scene.robots[0].info, self.actuators
        joints = [model.joint(model.actuator_trnid[index, 0]).name for index in range(model.nu)]
        known = [kind for kind, motors in MOTORS.items() if set(joints) <= set(motors)]
        motors = MOTORS[known[0]] if known else joints
        places = [motors.index(joints[index]) for index in ids]
        gains = np.zeros((len(motors), 2))
        gains[places] = 0 - model.actuator_biasprm[ids, 1:3]
        home, limits = model.key("home").ctrl[ids], limits_of(self.env.task.commands)["velocity"]
        clamps = self.env.task.config.actuation.clamp
        values = {
            "joint_ids_map": places,
            "step_dt": self.env.control_dt,
            "stiffness": gains[:, 0].tolist(),
            "damping": gains[:, 1].tolist(),
            "default_joint_pos": model.key("home")
            .qpos[model.jnt_qposadr[model.actuator_trnid[ids, 0]]]
            .tolist(),
            "commands": {
                "base_velocity": {
                    "ranges": {name: limits[own] for name, own in RANGES.items()}
                    | {"heading": None}
                }
            },
            "actions": {
                "JointPositionAction": {
                    "clip": actuation.ctrl_ranges(model)[ids].tolist() if clamps else None,
                    "joint_names": [joints[index] for index in ids],
                    "scale": np.pad(info.action_scale, (0, len(ids) - len(info.joints))).tolist(),
                    "offset": home.tolist(),
                    "joint_ids": None,
                }
            },
            "observations": {term.name: self._term(term) for term in self.inputs.values()},
        }
        order = (
            f"# The motors are numbered as in the SDK of Unitree's {known[0]}.\n"
            if known
            else "# This is no Go1, Go2 or G1, so the motors are numbered like the actuators of\n"
            "# scene.xml. Check joint_ids_map, stiffness and damping against your robot.\n"
        )
        return order + yaml.safe_dump(values, sort_keys=False, default_flow_style=None, width=100)

    def _term(self, term: Input) -> dict[str, Any]:
        params = {
            "velocity_commands": {"command_name": "base_velocity"},
            "gait_phase": {"period": self.env.scene.robots[0].info.gait_period},
        }
        return {
            "params": params.get(term.name, {}),
            "clip": None,
            "scale": [1.0] * term.size,
            "history_length": term.frames,
        }
