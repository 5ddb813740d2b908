"""Measure `rlpipe identify` on simulated robots whose motors are known.

    python benchmarks/identify.py fits [FIRST_SEED COUNT]   # accuracy, and the intervals' coverage
    python benchmarks/identify.py loop [SEED]               # a blind Go1, before and after a fit

The robots are simulated in plain MuJoCo. Results go to outputs/identify-benchmark.
"""

import csv
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

OUTPUT = Path("outputs/identify-benchmark")
FIELDS = ("armature", "damping", "frictionloss")
TIMESTEP, NOISE = 0.0005, 0.002  # s; rad
GO1 = ["robot=go1", "robot.kp=30", "robot.kd=0.8"]


class Truth(NamedTuple):
    """A robot's real motors."""

    joints: dict[str, dict[str, float]]  # as in fit.json
    delay_s: float

    def apply(self, model: mujoco.MjModel) -> None:
        """Give a model these motors."""
        for joint, values in self.joints.items():
            for field in FIELDS:
                getattr(model, f"dof_{field}")[model.joint(joint).dofadr] = values[field]
        mujoco.mj_setConst(model, mujoco.MjData(model))


def draw_truth(joints: list[str], seed: int, harsh: bool = False) -> Truth:
    """Random motors. `harsh` ones have much more of everything than a robot's file says."""
    rng = np.random.default_rng(seed)
    low, high = [0.01, 0.1, 0.1, -0.03, 0.002], [0.04, 0.8, 0.8, 0.03, 0.025]
    if harsh:
        low, high = [0.04, 0.8, 0.8, -0.03, 0.03], [0.06, 1.2, 1.4, 0.03, 0.04]
    draws = rng.uniform(low, high, (len(joints), 5)).tolist()
    named = (dict(zip((*FIELDS, "bias"), row, strict=False)) for row in draws)
    delay = round(draws[0][4] / TIMESTEP) * TIMESTEP
    return Truth(dict(zip(joints, named, strict=True)), delay)


def record(scene: Path, targets: Path, truth: Truth, file: Path, seed: int = 0) -> None:
    """Play a targets.csv on the robot of a scene.xml, with its base held, and write its log."""
    header, *rows = csv.reader(targets.read_text(encoding="utf-8").splitlines())
    names, table = [name.removesuffix("_target") for name in header[1:]], np.array(rows, float)
    spec = mujoco.MjSpec.from_file(str(scene))
    home = spec.compile().key("home")
    spec.delete(spec.key("home"))
    free = [joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
    for joint in free:
        spec.delete(joint)
    spec.option.timestep, spec.option.tolerance = TIMESTEP, 1e-10
    spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    truth.apply(model := spec.compile())
    data, joints = mujoco.MjData(model), [model.joint(name).id for name in names]
    data.qpos[:], data.ctrl[:] = home.qpos[7 * len(free) :], home.ctrl
    motors = [model.actuator_trnid[:, 0].tolist().index(joint) for joint in joints]
    bias, read = np.array([truth.joints[name]["bias"] for name in names]), []
    for time in table[:, 0]:
        while data.time < time - TIMESTEP / 2:
            row = np.searchsorted(table[:, 0], data.time - truth.delay_s + TIMESTEP / 2) - 1
            data.ctrl[motors] = table[max(row, 0), 1:] - bias
            mujoco.mj_step(model, data)
        read.append(data.qpos[model.jnt_qposadr[joints]] + bias)
    noisy = np.random.default_rng(seed).normal(read, NOISE)
    columns = ",".join([*header, *(f"{name}_pos" for name in names)])
    np.savetxt(file, np.hstack([table, noisy]), "%.6f", ",", header=columns, comments="")


def score(fit: dict, truth: Truth) -> dict[str, list]:
    """Each value's relative error, whether its interval covers it, and the delay's error in s."""
    errors, covered = [], []
    for joint, values in truth.joints.items():
        errors += [abs(fit["joints"][joint][field] / values[field] - 1) for field in FIELDS]
        ends = fit["intervals"][joint]
        covered += [ends[kind][0] <= value <= ends[kind][1] for kind, value in values.items()]
    covered.append(fit["delay_interval_s"][0] <= truth.delay_s <= fit["delay_interval_s"][1])
    return {"errors": errors, "covered": covered, "delays": [abs(fit["delay_s"] - truth.delay_s)]}


def rlpipe(*arguments: object) -> None:
    command = [sys.executable, "-m", "rlpipe", *map(str, arguments)]
    subprocess.run(command, check=True, stdout=sys.stderr)


def fitted_go1(seed: int, harsh: bool = False) -> tuple[Path, Truth]:
    """Excite and fit a Go1 with random motors. Returns the fit's folder."""
    from rlpipe.config.compose import compose
    from rlpipe.prepare.folder import planned

    folder = OUTPUT / f"fit-{seed}"
    rlpipe("identify", *GO1, f"exp_dir={folder}")
    with planned(compose(GO1)) as plan:
        truth = draw_truth(plan.config.robot.joints or [], seed, harsh)
        record(plan.model / "scene.xml", folder / "targets.csv", truth, folder / "log.csv", seed)
    rlpipe("identify", *GO1, f"exp_dir={folder}", f"identify.log={folder / 'log.csv'}")
    return folder, truth


def fits(first: int = 12, count: int = 5) -> None:
    scores = []
    for seed in range(first, first + count):
        folder, truth = fitted_go1(seed)
        scores.append(score(json.loads((folder / "fit.json").read_bytes()), truth))
    errors, covered, delays = (np.concatenate([it[key] for it in scores]) for key in scores[0])
    print(
        f"within 20%: {np.mean(errors < 0.2):.1%} of {len(errors)}; median {np.median(errors):.1%}"
    )
    print(f"the intervals cover {covered.mean():.1%} of {len(covered)}")
    print(f"the delay is at most {1e3 * delays.max():.2f} ms off")


def walk(export: Path, truth: Truth, episodes: int = 16, file: Path | None = None) -> str:
    """The walk test of a blind policy on a robot with the `truth`'s motors. `file` gets a log."""
    import onnxruntime

    info = json.loads((export / "policy.json").read_bytes())
    policy, names = onnxruntime.InferenceSession(export / "policy.onnx"), info["joints"]
    truth.apply(model := mujoco.MjModel.from_xml_path(str(export / "scene.xml")))
    model.opt.timestep, data = 0.001, mujoco.MjData(model)
    bias = np.array([truth.joints[name]["bias"] for name in names])
    commands = np.random.default_rng(0).uniform(-1, 1, (episodes, 4, 3)) * [1, 0.5, 1]
    errors, falls, rows = [], 0, []
    for own in commands:
        mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
        action, carry = np.zeros(len(names)), [np.zeros(info["inputs"]["carry"])]
        queue, rows = [data.ctrl.copy()] * round(truth.delay_s / model.opt.timestep), []
        for command in np.repeat(own, round(5 / info["control_dt"]), axis=0):
            mujoco.mj_forward(model, data)
            phase, base = 2 * np.pi * data.time / info["gait_period"], data.body(info["base"])
            if base.xmat[8] < 0.5 or base.xpos[2] < info["height"] / 2:
                falls += 1
                break
            values = {
                "base_ang_vel": data.sensor("base_gyro").data,
                "projected_gravity": -base.xmat[6:],
                "joint_pos": data.qpos[7:] + bias - info["default_pose"],
                "joint_vel": data.qvel[6:],
                "last_action": action,
                "command": command,
                "gait_phase": [np.sin(phase), np.cos(phase)],
                "carry": carry,
            }
            gaps = data.sensor("base_velocimeter").data[:2] - command[:2]
            errors.append([np.hypot(*gaps), abs(data.sensor("base_gyro").data[2] - command[2])])
            feed = {name: np.float32(values[name]).reshape(1, -1) for name in info["inputs"]}
            action, ctrl, *carry = policy.run(None, feed)
            rows.append(
                [data.time, *ctrl[0], *data.qpos[7:] + bias, *data.qvel[6:], *-base.xmat[6:]]
            )
            for _ in range(round(info["control_dt"] / model.opt.timestep)):
                queue.append(ctrl[0])
                data.ctrl[:] = queue.pop(0) - bias
                mujoco.mj_step(model, data)
    if file:
        columns = ["time", *(name + end for end in ("_target", "_pos", "_vel") for name in names)]
        columns += [f"projected_gravity_{index}" for index in range(3)]
        np.savetxt(file, rows, "%.5f", ",", header=",".join(columns), comments="")
    velocity, yaw = np.mean(errors, axis=0)
    return (
        f"velocity error {velocity:.3f} m/s, yaw error {yaw:.3f} rad/s, falls {falls} of {episodes}"
    )


def loop(seed: int = 12) -> None:
    folder, truth = fitted_go1(seed, harsh=True)
    robots = {"before": GO1, "after": ["--config-dir", folder, "robot=my_go1"]}
    for name, robot in robots.items():
        run, log = OUTPUT / f"{name}-{seed}", OUTPUT / f"{name}-{seed}.csv"
        quiet = ["render=none", "tracking=none", f"seed={seed}", f"exp_dir={run}"]
        rlpipe("task=walking_blind", *robot, *quiet)
        print(f"{name} the fit: {walk(run / 'export', truth, file=log)}", flush=True)
        rlpipe("identify", f"identify.export={run}", f"identify.log={log}", f"exp_dir={run}")


if __name__ == "__main__":
    {"fits": fits, "loop": loop}[sys.argv[1]](*map(int, sys.argv[2:]))
