"""Comparing an export with a log of it on the robot: joint errors, and inputs out of range."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from scipy.spatial.transform import Rotation
from tabulate import tabulate

from rlpipe.errors import UserError
from rlpipe.identify.logs import Log
from rlpipe.identify.rig import Servos
from rlpipe.robots.names import some
from rlpipe.scene import store
from rlpipe.tracking.plots import panels

Record = dict[str, Any]
WINDOW_S = 0.04  # the simulated joints are reset to the logged state at this interval
MAX_ERROR = 0.015  # rad at the windows' ends, as a median, since footfalls would dominate a mean
DEVIATIONS, RARE = 4, 0.01  # training's range in standard deviations; the share that may leave it
PULL_S = 0.08  # time constant of the base's return to upright, if the log has no gravity columns


def open_export(path: str) -> tuple[Record, mujoco.MjModel]:
    """Load an export's policy.json and model. `path` is its folder, or that of its run."""
    folder = Path(path).expanduser()
    folder = folder / "export" if (folder / "export").is_dir() else folder
    if not all((folder / name).is_file() for name in ("policy.json", store.SCENE)):
        raise UserError(f"identify.export: {folder} has no policy.json and scene.xml of an export.")
    try:
        info = json.loads((folder / "policy.json").read_bytes())
    except ValueError as error:
        raise UserError(f"identify.export: its policy.json is damaged: {error}") from None
    spec = store.load_spec(folder)
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    return info, spec.compile()


def compare(info: Record, model: mujoco.MjModel, logs: Sequence[Log], plot: Path) -> Record:
    """Compare an export with its logs, and return the contents of comparison.json.

    Each joint's error over time is plotted to the file `plot`.
    """
    errors: dict[str, list[np.ndarray]] = {}
    start, (least, most) = 0.0, info.get("latency", (0, 0))
    for log in logs:
        trials = [  # one for each of up to five latencies in the training range
            np.vstack(
                [_window_errors(info, model, log.rows(rows), latency) for rows in log.stretches()]
            )
            for latency in np.unique(np.linspace(least, most, 5))
        ]
        if not len(trials[0]):
            raise UserError(f"identify.log: {log.name}: too little is left between its gaps.")
        rows = min(trials, key=lambda trial: np.median(np.abs(trial[:, 1:])))
        for index, joint in enumerate(log.joints):
            errors.setdefault(joint, []).append(rows[:, [0, 1 + index]] + [start, 0])
        start += log.time[-1]
    curves = {joint: np.vstack(parts).T for joint, parts in errors.items()}
    figure, axes = panels(list(curves), "s")
    for axis, (time, error) in zip(axes, curves.values(), strict=True):
        axis.plot(time, 1e3 * error, lw=0.7)
        axis.axhspan(-1e3 * MAX_ERROR, 1e3 * MAX_ERROR, color="C2", alpha=0.15)
        axis.set_ylabel("simulation minus log, mrad")
    figure.savefig(plot, dpi=80)
    typical = {j: round(float(np.median(np.abs(it[1]))), 5) for j, it in curves.items()}
    worst_first = sorted(typical, key=lambda joint: -typical[joint])
    return {
        "format": 1,
        "logs": [log.name for log in logs],
        "median_error": typical,
        "parting": [joint for joint in worst_first if typical[joint] > MAX_ERROR],
        **_inputs_out_of_range(info, logs),
    }


def _columns(log: Log, name: str, size: int) -> np.ndarray | None:
    """(rows, size): the columns NAME_0, NAME_1 and so on, if the log has them all."""
    keys = [f"{name.lower()}_{index}" for index in range(size)]
    return np.column_stack([log.others[k] for k in keys]) if set(keys) <= set(log.others) else None


def _speeds(log: Log) -> np.ndarray:
    """(rows, joints): speeds in rad/s, from the JOINT_vel columns or else from the positions."""
    logged = [log.others.get(f"{joint.lower()}_vel") for joint in log.joints]
    pairs = zip(logged, log.speeds().T, strict=True)
    return np.column_stack([derived if own is None else own for own, derived in pairs])


def _window_errors(info: Record, model: mujoco.MjModel, log: Log, latency: float) -> np.ndarray:
    """(windows, 1 + joints): each window's end time, and simulated minus logged angles in rad.

    Each window starts from the logged joint state, and replays the logged targets `latency` seconds
    late. The base is simulated throughout; only its tilt is corrected.
    """
    servos, data, step = Servos(model, log.joints), mujoco.MjData(model), model.opt.timestep
    if log.time[-1] - log.time[0] < 8 * WINDOW_S:
        return np.zeros((0, 1 + len(log.joints)))
    mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    steps = max(1, round(WINDOW_S / step))
    starts = np.arange(log.time[0], log.time[-1] - steps * step, steps * step)
    times = (starts[:, None] + step * np.arange(steps)).ravel()
    targets = log.held_targets(times - latency, step)
    positions, speeds = log.at(starts, log.positions), log.at(starts, _speeds(log))
    gravity = _columns(log, "projected_gravity", 3)
    downs = [None] * len(starts) if gravity is None else log.at(starts, gravity)
    ends = []
    for pos, speed, down, window in zip(
        positions, speeds, downs, np.split(targets, len(starts)), strict=True
    ):
        data.qpos[servos.qpos], data.qvel[servos.dofs] = pos, speed
        if info.get("feet"):
            _tilt(data.joint(model.body(info["base"]).jntadr[0]).qpos, down)
        for target in window:
            data.ctrl[servos.actuators] = target
            mujoco.mj_step(model, data)
        ends.append(data.qpos[servos.qpos])
    times = starts + steps * step
    return np.column_stack([times, ends - log.at(times, log.positions)])[3:]  # the base settles


def _tilt(qpos: np.ndarray, down: np.ndarray | None) -> None:
    """Rotate a free joint's `qpos` so that gravity points along `down` in the base frame.

    Without `down`, the base moves a part of the way towards upright.
    """
    turn, level = Rotation.from_quat(qpos[3:], scalar_first=True), np.array([0, 0, -1.0])
    seen = turn.apply(level, inverse=True)
    wanted = seen + WINDOW_S / PULL_S * (level - seen) if down is None or not down.any() else down
    qpos[3:] = (turn * Rotation.align_vectors([seen], [wanted])[0]).as_quat(scalar_first=True)


def _inputs_out_of_range(info: Record, logs: Sequence[Log]) -> Record:
    """The policy inputs that often leave their training range, and which inputs were checked."""
    statistics, values = info.get("input_statistics", {}), dict[tuple[str, int], list[Any]]()
    for log in logs:
        own = [
            (i, info["joints"].index(j)) for i, j in enumerate(log.joints) if j in info["joints"]
        ]
        speeds = _speeds(log)
        for column, index in own:
            rest = info["default_pose"][index]
            derived = {"joint_pos": log.positions[:, column] - rest, "joint_vel": speeds[:, column]}
            if scales := info.get("action_scale"):
                derived["last_action"] = (log.targets[:, column] - rest) / scales[index]
            for name in derived.keys() & statistics.keys():
                values.setdefault((name, index), []).append(derived[name])
        for name in statistics.keys() - {"joint_pos", "joint_vel"}:
            if (logged := _columns(log, name, info["inputs"][name])) is not None:
                for index, column in enumerate(logged.T):
                    values.setdefault((name, index), []).append(column)
    found = []
    for (name, index), parts in sorted(values.items()):
        seen = np.concatenate(parts)
        mean, std = (statistics[name][key][index] for key in ("mean", "std"))
        if (share := np.mean(np.abs(seen - mean) > DEVIATIONS * std + 1e-3)) > RARE:
            per_joint = name in ("joint_pos", "joint_vel", "last_action")
            names = info["actions" if name == "last_action" else "joints"]
            found.append(
                {
                    "input": f"{name}[{names[index] if per_joint else index}]",
                    "share": round(float(share), 3),
                    "log": np.round([seen.min(), seen.max()], 3).tolist(),
                    "training": np.round(mean + DEVIATIONS * std * np.array([-1, 1]), 3).tolist(),
                }
            )
    checked = sorted({name for name, _ in values})
    unchecked = [name for name in info["inputs"] if name not in [*checked, "carry"]]
    return {"out_of_range": found, "checked_inputs": checked, "unchecked_inputs": unchecked}


def summary(record: Record) -> str:
    """Format the contents of comparison.json for the terminal."""
    rows = [
        [joint, f"{1e3 * error:.1f}", "parts" if joint in record["parting"] else ""]
        for joint, error in record["median_error"].items()
    ]
    lines = [tabulate(rows, ["", f"median error after {1e3 * WINDOW_S:.0f} ms, mrad", ""])]
    if record["parting"]:
        lines.append(
            f"The robot parts from the simulation at {some(record['parting'])}. Check those "
            "joints' gains and zeros, or fit them: see docs/identify.md. If it is most joints, "
            "check the latency too."
        )
        if "projected_gravity" in record["unchecked_inputs"]:
            lines.append("The log has no projected_gravity_* columns, so a level base is assumed.")
    else:
        lines.append(f"Every joint's median error is within {1e3 * MAX_ERROR:.0f} mrad.")
    if record["out_of_range"]:
        rows = [
            [*(it[key] for key in ("input", "log", "training")), f"{it['share']:.0%}"]
            for it in record["out_of_range"]
        ]
        lines += ["\nThese observations left the range seen in training:"]
        lines += [tabulate(rows, ["", "in the log", "in training", "share outside"])]
    elif record["checked_inputs"]:
        lines.append(f"{', '.join(record['checked_inputs'])} stayed in the range seen in training.")
    if not record["checked_inputs"]:
        lines.append(
            "The export has no statistics of its inputs. `rlpipe export` adds them, if the "
            "policy normalises its observations."
        )
    elif record["unchecked_inputs"]:
        names = ", ".join(record["unchecked_inputs"])
        lines.append(f"Not checked, for lack of columns NAME_0, NAME_1 and so on: {names}.")
    return "\n".join(lines)
