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
from rlpipe.identify.clearance import Probe, Touching
from rlpipe.identify.rig import Servos
from rlpipe.robots import geometry
from rlpipe.robots.infer.motors import effort_limit, force_range
from rlpipe.robots.names import some

FADE_S, TIMESTEP = 1.5, 0.002
ROOM = 0.1  # of a joint's range, at each end
MOST_TORQUE, RATED_SPEED = 0.8, 0.5  # shares of a motor's limit, and of a URDF's top speed
SHRINK, TRIALS = 0.7, 20
GOLDEN = np.pi * (3 - 5**0.5)  # between the joints' phases, so that a swap of any two shows


class Chirp(NamedTuple):
    """Targets in rad, which begin and end in the default pose."""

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
    """A chirp for each of the servos of a model whose base is fixed. `rated` are top speeds."""
    if config.frequency_hz[1] > config.rate_hz / 5:
        raise UserError("identify.frequency_hz: the highest may be a fifth of identify.rate_hz.")
    probe, home = Probe(model, servos), model.key("home").qpos[servos.qpos]
    slides = model.jnt_type[servos.joints] == int(geometry.Joint.mjJNT_SLIDE)
    units = np.where(slides, 0.1, 1)  # m for each rad
    fastest = np.array([RATED_SPEED * rated.get(name, np.inf) for name in servos.names])
    fastest = np.minimum(fastest, config.max_speed * units)
    spans = np.minimum(np.ptp(servos.limits, axis=1), 2 * np.pi)
    low, high = servos.limits.T + np.outer([1, -1], ROOM * spans)
    amplitudes, speeds = np.minimum(config.amplitude * units, (0.5 - ROOM) * spans), 0.9 * fastest
    remarks = dict[str, None]()
    for _ in range(TRIALS):
        centres = np.clip(home, low + amplitudes, high - amplitudes)
        time, targets = _sweep(config, home, centres, amplitudes, speeds)
        touching, path, strained = _try(model, probe, time, targets)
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
        f"{MOST_TORQUE:.0%} of the torque. Choose a freer robot.default_pose, check robot.kp, or "
        "leave those out of identify.joints."
    )


def _sweep(
    config: Identify, home: np.ndarray, centres: np.ndarray, sizes: np.ndarray, speeds: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The frequency rises over the part that is fitted, and falls again over the rest."""
    time = np.arange(round(config.seconds * config.rate_hz) + 1) / config.rate_hz
    turn = (1 - config.held_out) * config.seconds
    logs = np.log(2 * np.pi * np.array(config.frequency_hz))[[0, 1, 0]]
    rates = np.exp(np.interp(time, [0, turn, config.seconds], logs))[:, None]
    phases = np.cumsum(rates, axis=0) / config.rate_hz + GOLDEN * np.arange(len(home))
    fade = np.sin(np.pi / 2 * np.minimum(np.minimum(time, time[::-1]) / FADE_S, 1))[:, None] ** 2
    return time, home + fade * (centres - home + np.minimum(sizes, speeds / rates) * np.sin(phases))


def _try(
    model: mujoco.MjModel, probe: Probe, time: np.ndarray, targets: np.ndarray
) -> tuple[Touching, np.ndarray, np.ndarray]:
    """The bodies that touch, at the targets or in simulation; the path; the strained motors."""
    model, data, servos = copy.copy(model), mujoco.MjData(model), probe.servos
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    model.opt.timestep, model.jnt_limited[servos.joints] = TIMESTEP, 0
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    path, forces, looked = np.zeros_like(targets), np.zeros_like(targets), -1.0
    found: Touching = {}
    for row, (now, target) in enumerate(zip(time, targets, strict=True)):
        while data.time < now - TIMESTEP / 2:
            mujoco.mj_step(model, data)
        data.ctrl[servos.actuators] = target
        path[row], forces[row] = data.qpos[servos.qpos], data.actuator_force[servos.actuators]
        if now - looked > 0.009:
            aimed, looked = data.qpos.copy(), now
            aimed[servos.qpos] = target
            found = probe.touching(data.qpos) | probe.touching(aimed) | found
    pairs = zip(servos.joints, servos.actuators, strict=True)
    limits = [min(effort_limit(model, j, a), force_range(model, a)[1]) for j, a in pairs]
    return found, path, np.abs(forces).max(axis=0) > MOST_TORQUE * np.array(limits)
