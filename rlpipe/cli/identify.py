"""`rlpipe identify`: write a chirp, fit the motors to a log, or compare an export with a log."""

import csv
import shlex
import tempfile
from pathlib import Path

import mujoco
import numpy as np

from rlpipe.config.compose import compose
from rlpipe.config.schema import Config
from rlpipe.config.validate import updated
from rlpipe.errors import UserError
from rlpipe.identify import comparison, report
from rlpipe.identify.excitation import make_chirp, top_speeds
from rlpipe.identify.fit import fit_motors
from rlpipe.identify.logs import Log, read_logs
from rlpipe.identify.mistakes import require_sound
from rlpipe.identify.rig import Rig, Servos, held_in_air
from rlpipe.prepare.engine import build_for_engine
from rlpipe.prepare.request import Request
from rlpipe.robots.description import Description
from rlpipe.robots.load.source import locate
from rlpipe.robots.names import matching
from rlpipe.runs.files import write_json
from rlpipe.runs.folder import RunFolder
from rlpipe.scene import store
from rlpipe.scene.report import inferred_config, robot_name, write_robot_file


def run(request: Request) -> int:
    """Do the step that `identify.log` and `identify.export` ask for."""
    config = request.training_config()
    if config.identify.export:
        return _compare(config)
    if not (request.names("robot", "robot.path") or request.sources.top_file or request.exp_dir):
        raise UserError("Name the robot: robot=custom robot.path=FILE robot.kp=KP robot.kd=KD.")
    config, description, model = _robot(config, request)
    servos = Servos(model)
    kp, kd = (
        " to ".join(dict.fromkeys(f"{f(g):.4g}" for f in (min, max)))
        for g in (servos.kp, servos.kd)
    )
    given = "" if config.robot.kp and config.robot.kd is not None else ", in part inferred"
    print(f"The servos have kp {kp} and kd {kd}{given} (robot.kp, robot.kd).", flush=True)
    if config.identify.log:
        _fit(config, description, model)
    else:
        _write_chirp(config, model, request)
    return 0


def _place(config: Config, name: str) -> Path:
    """The folder for the results. Inside a run folder, it is identify/."""
    place = Path(config.exp_dir or f"outputs/identify/{name}").expanduser()
    place = place / "identify" if RunFolder(place).holds_run() else place
    RunFolder(place).note_preview()
    return place


def _robot(config: Config, request: Request) -> tuple[Config, Description, mujoco.MjModel]:
    """Build the robot as training does, but with its file's damping, and hold it in the air."""

    def built(config: Config) -> tuple[Config, Description, mujoco.MjModel]:
        damping = "model" if config.robot.damping is None else config.robot.damping
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "model")
            description = build_for_engine(updated(config, {"robot.damping": damping}), folder)
            return (
                config,
                description,
                held_in_air(store.load_spec(folder), description.agents[0].base),
            )

    if config.task.make:
        raise UserError(
            f"task={config.task.name} builds its own model, so there is no robot to fit."
        )
    try:
        return built(config)
    except UserError as error:
        if request.names("task") or config.task.body != "legged":
            raise
        try:  # the default task needs legs, and this robot may be an arm
            return built(compose(["task=reach", *request.overrides], request.sources))
        except UserError:
            raise error from None


def _logs(config: Config, servos: Servos) -> list[Log]:
    order = config.identify.joints and matching(
        config.identify.joints, servos.names, "identify.joints"
    )
    logs = read_logs(config.identify.log or [], servos.names, order)
    for log in logs:
        require_sound(log, servos.ranges, unloaded=not config.identify.export)
    return logs


def _write_chirp(config: Config, model: mujoco.MjModel, request: Request) -> None:
    """Write targets.csv, and print how to record a log with it."""
    names = Servos(model).names
    servos = Servos(model, matching(config.identify.joints or names, names, "identify.joints"))
    chirp = make_chirp(model, servos, config.identify, top_speeds(locate(config.robot)))
    file = _place(config, robot_name(config.robot)) / "targets.csv"
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerow(["time", *(f"{joint}_target" for joint in servos.names)])
        csv.writer(stream).writerows(np.column_stack([chirp.time, chirp.targets]).round(6).tolist())
    sizes = np.ptp(chirp.targets, axis=0) / 2
    arguments = shlex.join([*request.sources.flags, *request.typed])
    print(
        f"Wrote {file}: {chirp.time[-1]:g} s at {config.identify.rate_hz:g} Hz, from and to the "
        f"default pose.\nJoints swing by {sizes.min():.2g} to {sizes.max():.2g} rad, at up to "
        f"{chirp.speeds.max():.2g} rad/s. In simulation, none passes a limit, and no parts touch.",
        *(f"  It was made smaller, since {remark}." for remark in chirp.remarks),
        "Fix the robot's base level, with room around it, and keep a hand on the stop. Bring it "
        "slowly into the first pose.\nPlay the targets with those gains, and record time, "
        "JOINT_target and JOINT_pos. Then:",
        f"  rlpipe identify {arguments} identify.log=LOG.csv",
        sep="\n",
    )


def _fit(config: Config, description: Description, model: mujoco.MjModel) -> None:
    """Fit the motors to the logs, and write fit.json, its plot and the robot's config file."""
    settings, names, name = config.identify, Servos(model).names, robot_name(config.robot)
    logs = _logs(config, Servos(model))
    rig = Rig(model, [joint for joint in names if any(joint in log.joints for log in logs)])
    fit, replays = fit_motors(rig, logs, settings.held_out, settings.check_gains)
    record, place = report.record_of(fit, replays, rig, Rig(model, names)), _place(config, name)
    write_json(place / "fit.json", record)
    report.plot_replays(replays, place / "fit.png")
    values = inferred_config(config.robot, description.inferred, name)
    for key, fitted in report.robot_keys(record).items():
        stated = values.get(key)  # for the joints that are not in the log
        stated = {".*": stated} if isinstance(stated, float) else stated
        values[key] = (
            stated | fitted if isinstance(stated, dict) and key != "randomization" else fitted
        )
    left_open = ", ".join(record["unidentified"]) or "nothing"
    note = f"Fitted to {', '.join(record['logs'])}. Not fitted: {left_open}."
    file = write_robot_file(values, place, f"my_{name}", note)
    task = "walking_blind" if config.task.name == "walking" else config.task.name
    usage = shlex.join([f"task={task}", "--config-dir", str(place), f"robot={file.stem}"])
    print(f"\n{report.summary(record)}\n")
    print(f"Wrote {place / 'fit.json'}, {place / 'fit.png'} and {file}. To train on it:")
    print(f"  rlpipe {usage}")


def _compare(config: Config) -> int:
    """Compare an export with the logs of its policy on the robot."""
    if not config.identify.log:
        raise UserError(
            "identify.export needs a log of that policy on the robot: identify.log=FILE."
        )
    info, model = comparison.open_export(str(config.identify.export))
    logs, place = _logs(config, Servos(model)), _place(config, "comparison")
    record = comparison.compare(info, model, logs, place / "comparison.png")
    write_json(place / "comparison.json", record)
    print(comparison.summary(record))
    print(f"Wrote {place / 'comparison.json'} and {place / 'comparison.png'}.")
    return 0
