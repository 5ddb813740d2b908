"""The chirp to play on a robot, shrunk until it is safe in simulation."""

import copy
import xml.etree.ElementTree as ET
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.sections.identify import Identify
from rlpipe.errors import UserError
from rlpipe.identify.clearance import ClearanceCheck, Collisions
from rlpipe.identify.rig import Servos
from rlpipe.robots import geometry
from rlpipe.robots.infer.motors import effort_limit, force_range
from rlpipe.robots.names import some

FADE_S, TIMESTEP = 1.5, 0.002
RANGE_MARGIN = 0.1  # share of a joint's range that the targets keep clear at each end
MAX_TORQUE, RATED_SPEED = 0.8, 0.5  # shares of a motor's limit, and of a URDF's top speed
SHRINK, TRIALS = 0.7, 20
GOLDEN_ANGLE = np.pi * (3 - 5**0.5)  # phase step between joints, so that swapped columns show


class Chirp(NamedTuple):
    """Joint targets over time in rad, which begin and end in the default pose."""

    time: np.ndarray
    targets: np.ndarray  # (n, joints)
    speeds: np.ndarray  # (joints,): the highest rad/s of each target, or of its joint in simulation
    remarks: list[str]


def top_speeds(file: Path) -> dict[str, float]:
    """The velocity limits of a URDF's joints, in rad/s. MJCF has none."""
    joints = ET.parse(file).getroot().findall("joint")
    limits = {j.get("name", ""): e.get("velocity") for j in joints for e in j.findall("limit")}
    return {name: float(limit) for name, limit in limits.items() if limit and float(limit) > 0}


def make_chirp(
    model: mujoco.MjModel, servos: Servos, config: Identify, rated: Mapping[str, float]
) -> Chirp:
    """Make a chirp for the servos of a fixed-base model. `rated` has velocity limits by joint.

    Amplitudes and speeds shrink until, in simulation, nothing collides and all limits hold.
    """
    if config.frequency_hz[1] > config.rate_hz / 5:
        raise UserError("identify.frequency_hz: the highest may be a fifth of identify.rate_hz.")
    clearance, home = ClearanceCheck(model, servos), model.key("home").qpos[servos.qpos]
    slides = model.jnt_type[servos.joints] == int(geometry.Joint.mjJNT_SLIDE)
    units = np.where(slides, 0.1, 1)  # a slide moves 0.1 m where a hinge turns 1 rad
    fastest = np.array([RATED_SPEED * rated.get(name, np.inf) for name in servos.names])
    fastest = np.minimum(fastest, config.max_speed * units)
    spans = np.minimum(np.ptp(servos.limits, axis=1), 2 * np.pi)
    low, high = servos.limits.T + np.outer([1, -1], RANGE_MARGIN * spans)
    amplitudes, speeds = (
        np.minimum(config.amplitude * units, (0.5 - RANGE_MARGIN) * spans),
        0.9 * fastest,
    )
    remarks = dict[str, None]()
    for _ in range(TRIALS):
        centres = np.clip(home, low + amplitudes, high - amplitudes)
        time, targets = _chirp_targets(config, home, centres, amplitudes, speeds)
        touching, path, strained = _simulate(model, clearance, time, targets)
        seen = np.abs(np.diff([targets, path], axis=1)).max(axis=(0, 1)) * config.rate_hz
        beyond = (path < np.minimum(servos.limits[:, 0], home) - 1e-3).any(axis=0)
        beyond |= (path > np.maximum(servos.limits[:, 1], home) + 1e-3).any(axis=0)
        for bodies, culprits in touching.items():
            beyond |= culprits
            remarks[f"{' and '.join(model.body(body).name for body in bodies)} would touch"] = None
        too_fast = strained | (seen > fastest)
        if not (beyond.any() or too_fast.any() or touching):
            return Chirp(time, targets, seen, list(remarks))
        amplitudes = np.where(beyond, SHRINK * amplitudes, amplitudes)
        speeds = np.where(too_fast, SHRINK * speeds, speeds)
    names = some(name for name, bad in zip(servos.names, beyond | too_fast, strict=True) if bad)
    raise UserError(
        f"No chirp is safe for {names}: even a small one collides, passes a limit or needs over "
        f"{MAX_TORQUE:.0%} of the torque. Choose a robot.default_pose with more room, check "
        "robot.kp, or leave those out of identify.joints."
    )


def _chirp_targets(
    config: Identify, home: np.ndarray, centres: np.ndarray, sizes: np.ndarray, speeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The times (n,) and targets (n, joints) of a logarithmic sweep that fades in and out.

    The frequency rises over the part that will be fitted, and falls over the held-out part.
    """
    time = np.arange(round(config.seconds * config.rate_hz) + 1) / config.rate_hz
    turn = (1 - config.held_out) * config.seconds
    logs = np.log(2 * np.pi * np.array(config.frequency_hz))[[0, 1, 0]]
    rates = np.exp(np.interp(time, [0, turn, config.seconds], logs))[:, None]
    phases = np.cumsum(rates, axis=0) / config.rate_hz + GOLDEN_ANGLE * np.arange(len(home))
    fade = np.sin(np.pi / 2 * np.minimum(np.minimum(time, time[::-1]) / FADE_S, 1))[:, None] ** 2
    return time, home + fade * (centres - home + np.minimum(sizes, speeds / rates) * np.sin(phases))


def _simulate(
    model: mujoco.MjModel, clearance: ClearanceCheck, time: np.ndarray, targets: np.ndarray
) -> tuple[Collisions, np.ndarray, np.ndarray]:
    """Play the targets. Returns collisions, positions (n, joints) and a mask of strained motors.

    Collisions are checked at both the targets and the simulated poses. A motor is strained above
    `MAX_TORQUE` of its limit.
    """
    model, data, servos = copy.copy(model), mujoco.MjData(model), clearance.servos
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    model.opt.timestep, model.jnt_limited[servos.joints] = TIMESTEP, 0
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    path, forces, looked = np.zeros_like(targets), np.zeros_like(targets), -1.0
    found: Collisions = {}
    for row, (now, target) in enumerate(zip(time, targets, strict=True)):
        while data.time < now - TIMESTEP / 2:
            mujoco.mj_step(model, data)
        data.ctrl[servos.actuators] = target
        path[row], forces[row] = data.qpos[servos.qpos], data.actuator_force[servos.actuators]
        if now - looked > 0.009:
            aimed, looked = data.qpos.copy(), now
            aimed[servos.qpos] = target
            found = clearance.touching(data.qpos) | clearance.touching(aimed) | found
    pairs = zip(servos.joints, servos.actuators, strict=True)
    limits = [min(effort_limit(model, j, a), force_range(model, a)[1]) for j, a in pairs]
    return found, path, np.abs(forces).max(axis=0) > MAX_TORQUE * np.array(limits)
