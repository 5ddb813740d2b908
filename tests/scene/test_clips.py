import functools
import json
import os
import pickle
import re
from pathlib import Path

import joblib
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support import ROBOTS, plan_of, require

from rlpipe.errors import UserError
from rlpipe.robots.robot import Robot
from rlpipe.scene import store
from rlpipe.scene.motion.clip import Skeleton, body_frames
from rlpipe.scene.motion.feasible import motor_report
from rlpipe.scene.motion.fit import fit_clips
from rlpipe.scene.scene import open_scene
from rlpipe.scene.terrain.geoms import change_terrain

FPS, XYZW = 30, [0, 1, 2, 4, 5, 6, 3]
BASE = ["x", "y", "z", "qx", "qy", "qz", "qw"]


@functools.cache
def quadruped():
    model = plan_of("robot=quadruped")[1]
    return Robot(store.load_spec(model).compile(), store.load_description(model).agents[0])


@functools.cache
def skeleton():
    return Skeleton(quadruped().model, quadruped().info.base)


def swaying(seconds=2, hertz=0.5):
    """qpos of a robot that glides along and turns, 3 cm too high."""
    time = np.arange(seconds * FPS + 1) / FPS
    qpos = np.tile(skeleton().model.key("home").qpos, (len(time), 1))
    qpos[:, 0], qpos[:, 2] = 0.5 * time, qpos[:, 2] + 0.03
    qpos[:, 3:7] = Rotation.from_rotvec(time[:, None] * [0, 0, 0.6]).as_quat(scalar_first=True)
    qpos[:, 7:] += np.sin(2 * np.pi * hertz * time)[:, None] * np.linspace(0.02, 0.1, 12)
    return qpos


def table(qpos=None):
    qpos = swaying() if qpos is None else qpos
    return np.hstack([qpos[:, XYZW], qpos[:, 7:]])


def text(rows, header=None, mark=",", end="\n"):
    lines = [*([header] if header else []), *([f"{x:.7f}" for x in row] for row in rows)]
    return end.join(mark.join(line) for line in lines) + end


def fitted(file, content=None, fps=FPS):
    if content is not None:
        file.write_bytes(content.encode() if isinstance(content, str) else content)
    task = plan_of("robot=quadruped")[0].task.model_copy(
        update={"clip": [str(file)], "clip_fps": fps}
    )
    return fit_clips(task, quadruped())[0]


def gmr(**changes):
    rows = table()
    parts = {"root_pos": rows[:, :3], "root_rot": rows[:, 3:7], "dof_pos": rows[:, 7:]}
    return {"fps": np.float64(FPS), **parts, **changes}


def mjlab(file, joints=slice(None), **more):
    places, quats = body_frames(skeleton().model, swaying(), skeleton().bodies)
    np.savez(
        file,
        fps=[FPS],
        joint_pos=swaying()[:, 7:][:, joints],
        body_pos_w=places,
        body_quat_w=quats,
        **more,
    )
    return file


def test_a_clip_is_resampled_and_set_on_the_floor(tmp_path):
    clip = fitted(tmp_path / "a.csv", text(table()))
    assert clip.length.tolist() == [101] and np.quantile(clip.clearance, 0.25) == pytest.approx(
        0, abs=1e-5
    )
    np.testing.assert_allclose(clip.qvel[:, [0, 5]], [[0.5, 0.6]] * 101, atol=1e-3)
    np.testing.assert_allclose(clip.qpos[25, 7:], swaying()[15, 7:], atol=1e-5)
    assert clip.qvel[50, -1] == pytest.approx(-0.1 * np.pi, rel=0.02)


@pytest.mark.slow
def test_every_format_and_habit_gives_the_same_clip(tmp_path):
    rows, names, qpos = table(), skeleton().joint_names, swaying()
    backwards, counted = [*range(7), *range(18, 6, -1)], np.c_[np.arange(len(rows)), qpos]
    files = {
        "units.csv": text(
            rows[:, backwards] * ([100] * 3 + [1] * 4 + [180 / np.pi] * 12),
            ["X [cm]", "Y [cm]", "z_cm", *BASE[3:], *(f"{n} (deg)" for n in names[::-1])],
        ),
        "spaced.csv": text(
            rows[:, ::-1], [n.replace("_", " ").title() for n in BASE + names][::-1]
        ),
        "prefixes.csv": text(
            np.c_[rows, rows[:, 7:]],
            [*(f"root_pos_{a}" for a in "xyz"), *(f"root_rot.{a}" for a in "xyzw")]
            + [f"dof_{n}" for n in names]
            + [f"{n}(rad/s)" for n in names],
        ),
        "remarks.csv": "Take,3\n" + text(rows, [*BASE, *names, "Remarks"])[:-1] + ',"a; b; c"',
        "labels.csv": "".join(f"walk,{line}\n" for line in text(rows).splitlines()),
        "amp.txt": json.dumps({"FrameDuration": 1 / FPS, "Frames": rows.tolist()}, indent=1),
        "pandas.csv": text(rows, list(map(str, range(19)))),
        "é x.CSV": "\ufeff" + text(rows, BASE + names, ";", "\r\n").replace(".", ",") + ";;\r\n",
        "spaces.txt": text(rows, mark="  "),
        "typeset.csv": text(rows).replace("-", "\N{MINUS SIGN}"),
        "trailing.csv": text(rows, mark=", ", end=",\n"),
        "by name.csv": text(rows[:, backwards], BASE + [f"{n.upper()}_joint" for n in names[::-1]]),
        "savetxt.txt": f"# {' '.join(BASE + names[::-1])}\n" + text(rows[:, backwards], mark=" "),
        "titled.csv": "# take 2 of the dance\n" + text(rows),
        "title and header.csv": "Dance;;\n;;\n\n"
        + text(rows[:, backwards], BASE + names[::-1], ";"),
        "quoted commas.csv": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', text(rows)),
        "index.csv": text(np.c_[counted[:, 0], rows], ["", *map(str, range(19))]),
        "index and tabs.csv": text(np.c_[counted[:, 0], rows], ["", *BASE, *names], "\t"),
        "w first.csv": text(
            counted, ["frame", "x", "y", "z", "qw", "qx", "qy", "qz", *names], "\t"
        ),
        **{f"gmr{version}.pkl": pickle.dumps(gmr(), version) for version in (2, 4, 5)},
    }
    wanted = fitted(tmp_path / "plain.csv", text(rows)).qpos
    found = {name: fitted(tmp_path / name, content).qpos for name, content in files.items()}
    named = mjlab(tmp_path / "named.npz", slice(None, None, -1), joint_names=names[::-1])
    np.savez(tmp_path / "episodes.npz", qpos=[0 * qpos, qpos], length=[9, 60], fps=FPS)
    for file in (mjlab(tmp_path / "mjlab.npz"), named, tmp_path / "episodes.npz"):
        found[file.name] = fitted(file, fps=None).qpos
    for name, poses in found.items():
        np.testing.assert_allclose(poses, wanted, atol=1e-5, err_msg=name)


def test_a_recorded_impact_may_overshoot_a_limit(tmp_path):
    qpos, limit = swaying(), skeleton().model.jnt_range[1, 1]
    qpos[28:33, 7] = limit + 0.13
    np.savez(tmp_path / "episodes.npz", qpos=[qpos], length=[60], fps=FPS)
    assert fitted(tmp_path / "episodes.npz", fps=None).qpos[:, 7].max() == pytest.approx(limit)
    qpos[30, 7] = limit + 0.4
    np.savez(tmp_path / "episodes.npz", qpos=[qpos], length=[60], fps=FPS)
    with pytest.raises(UserError, match=r"in frame 31, .* beyond its limits"):
        fitted(tmp_path / "episodes.npz", fps=None)


def changed(rows, columns, value):
    result = table()
    result[rows, columns] = value
    return text(result)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("it ran",)


FAULTS = {
    "has 11 joints after the base's 7 columns, and the robot has 12": lambda: text(table()[:, :-1]),
    "in degrees": lambda: changed(slice(None), slice(7, None), np.degrees(table()[:, 7:])),
    "in the order w, x, y, z": lambda: text(swaying()),
    "frame 5 has nan in the base's pose": lambda: changed(4, 1, np.nan),
    r"in frame 9, \w+ is 2.5, beyond its limits": lambda: changed(8, 7, 2.5),
    "frame 3 has the length": lambda: changed(2, 6, 3),
    "lengths to m": lambda: changed(slice(None), 2, 330),
    "line 2, column 1 is 'x', which is not a number": lambda: text(table()).replace(
        "\n0.0166667", "\nx"
    ),
    "line 1, column 1 is '#DIV/0!'": lambda: text(table()).replace("0.0000000", "#DIV/0!", 1),
    "line 62, column 1 is empty": lambda: text(table()) + "," * 18 + "\n" + text(table()),
    "line 62, column 1 is 'End'": lambda: text(table()) + "End\n",
    r"is '\(\d\.\d+\)'": lambda: re.sub(r"-([\d.]+)", r"(\1)", text(table())),
    "frame 4 has nan for its time": lambda: text(
        np.c_[np.where(np.arange(61) == 3, np.nan, np.arange(61) / FPS), table()],
        ["time", *BASE, *skeleton().joint_names],
    ),
    "header has 18 names": lambda: text(table(), BASE + skeleton().joint_names[1:]),
    "line 1 has 3 columns": lambda: "1,2,3\n" + text(table()),
    "but not these of the robot": lambda: text(
        table(), [*BASE, *skeleton().joint_names[:-1], "tail"]
    ),
    r"none of its names \(c0, .* is a joint": lambda: text(table(), [f"c{n}" for n in range(19)]),
    "both 'Fl Hip' and 'fl-hip' name": lambda: text(
        table()[:, [*range(19), 7]], [*BASE, "Fl Hip", *skeleton().joint_names[1:], "fl-hip"]
    ),
    "does not name the base's quaternion": lambda: text(
        table(), [*"xyzabcd", *skeleton().joint_names]
    ),
    "Euler angles.* cm and degrees": lambda: text(
        np.delete(table(), 6, axis=1) * 100,
        [*"xyz", "roll", "pitch", "yaw", *skeleton().joint_names],
    ),
    "lacks FrameDuration": lambda: json.dumps({"Frames": table().tolist()}),
    "at least 0.2 s": lambda: text(table()[:3]),
    "it is empty": lambda: "",
    "fewer than two rows of numbers, separated by": lambda: text(table(), mark="|"),
    "all look like headers": lambda: text([], ["m"] * 19) + text(table(), ["c"] * 19),
    "over 2,000 columns": lambda: text(np.tile(table(), (40, 1)).T),
    "not UTF-8": lambda: text(table()).encode("utf-16"),
}


@pytest.mark.parametrize("words", FAULTS)
def test_each_mix_up_is_named(tmp_path, words):
    with pytest.raises(UserError, match=f"task.clip: .*bad.csv: .*{words}"):
        fitted(tmp_path / "bad.csv", FAULTS[words]())


@pytest.mark.slow
def test_faults_of_the_other_formats_are_named_and_no_pickle_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content, fps, words in (
        ("a.csv", text(table()), None, "task.clip_fps=30"),
        ("b.csv", text(np.tile(table()[:1], (700, 1))), 1, "at most 600 s"),
        ("a.pkl", pickle.dumps(gmr(fps=Payload())), None, "runs no code"),
        ("b.pkl", pickle.dumps(gmr())[:200], None, "damaged"),
        ("c.pkl", pickle.dumps([1]), None, "lacks root_pos"),
        (Path(joblib.dump({"take": gmr()}, "e.pkl")[0]), None, None, "dict of fps and .* dof_pos"),
        ("d.pkl", pickle.dumps(gmr(dof_pos=np.array([None]))), None, "Python objects"),
        ("a.npz", b"PK", None, "damaged"),
        (mjlab("b.npz", [0, 2, 1, *range(3, 12)]), None, None, "order"),
        (mjlab("c.npz", joint_names=np.array([None])), None, None, "names are pickled"),
        ("a.bvh", "HIERARCHY", None, "Retarget"),
        ("a.cvs", None, None, "no such file"),
    ):
        with pytest.raises(UserError, match=words):
            fitted(tmp_path / name, content, fps)
    assert not (tmp_path / "it ran").exists()


def test_a_column_of_times_gives_the_rate_and_bridges_lost_frames(tmp_path):
    header, rows = ["time (ms)", *BASE, *skeleton().joint_names], table()
    rows = np.c_[5000 + np.arange(len(rows)) * 1000 / FPS, rows]
    wanted = fitted(tmp_path / "plain.csv", text(table())).qpos
    for kept in (rows, np.delete(rows, [9, 10, 11], axis=0)):
        found = fitted(tmp_path / "timed.csv", text(kept, header), fps=None).qpos
        np.testing.assert_allclose(found, wanted, atol=3e-3)


def test_a_folder_gives_its_clips_by_name(tmp_path):
    (tmp_path / "LICENSE.txt").write_text("Free to use.")
    with pytest.raises(UserError, match=r"holds no \.csv"):
        fitted(tmp_path)
    (tmp_path / "b.CSV").write_text(text(table()))
    (tmp_path / "._a.npz").write_text("what macOS leaves")
    mjlab(tmp_path / "a.npz")
    assert fitted(tmp_path).names.tolist() == ["a.npz", "b.CSV"]


def lively():
    """qpos in which every joint moves in its own way."""
    qpos = swaying()
    qpos[:, 7:] += 0.3 * np.sin(np.outer(np.arange(len(qpos)) / FPS, np.arange(1, 13)))
    return qpos


def with_bodies(qpos):
    """The robot's bodies after the world's: their positions, quaternions and names."""
    model, bodies = skeleton().model, [0, *skeleton().bodies]
    return *body_frames(model, qpos, bodies), [model.body(body).name for body in bodies]


def amp_frames(qpos, legs, stretch=1.0):
    model, feet = skeleton().model, quadruped().info.feet
    still = np.hstack([np.tile([0, 0, 0, 1, 0, 0, 0], (len(qpos), 1)), qpos[:, 7:]])
    places, quats = body_frames(model, still, quadruped().foot_ids)
    for leg, foot in enumerate(feet):
        places[:, leg] += Rotation.from_quat(quats[:, leg], scalar_first=True).apply(
            foot.spheres[0][:3]
        )
    parts = [qpos[:, 7:].reshape(-1, 4, 3), stretch * places]
    rows = [qpos[:, XYZW], *(p[:, legs].reshape(-1, 12) for p in parts), np.zeros((len(qpos), 30))]
    return json.dumps({"FrameDuration": 1 / FPS, "Frames": np.hstack(rows).tolist()})


def test_the_bodies_of_a_file_tell_its_base_and_the_order_of_its_joints(tmp_path):
    qpos, names = lively(), skeleton().joint_names
    (places, quats, bodies), joints = with_bodies(qpos), qpos[:, 7:]
    levels, few = np.arange(12).reshape(4, 3).T.ravel(), [13, 7, 1, 4]
    world = {"body_pos_w": places, "body_quat_w": quats}
    files = {
        "world first": {"joint_pos": joints, **world},
        "base among the joints": {"joint_pos": qpos, "joint_names": names, **world},
        "breadth-first": {
            "joint_pos": joints[:, levels],
            **{key: poses[:, [1, *(2 + levels)]] for key, poses in world.items()},
        },
        "amp": {
            "dof_positions": joints[:, ::-1],
            "dof_names": names[::-1],
            "body_names": [bodies[body] for body in few],
            "body_positions": places[:, few],
            "body_rotations": quats[:, few],
        },
        "qpos": {"qpos": qpos},
    }
    wanted = fitted(tmp_path / "plain.csv", text(table(qpos))).qpos
    found = {"toes": fitted(tmp_path / "a.txt", amp_frames(qpos, [1, 0, 3, 2])).qpos}
    for name, arrays in files.items():
        np.savez(tmp_path / "a.npz", fps=FPS, **arrays)
        found[name] = fitted(tmp_path / "a.npz").qpos
    for name, poses in found.items():
        np.testing.assert_allclose(poses, wanted, atol=1e-5, err_msg=name)


def test_bodies_that_disagree_with_the_joints_are_refused(tmp_path):
    qpos, file = lively(), tmp_path / "a.npz"
    (places, quats, bodies), joints = with_bodies(qpos), qpos[:, 7:]
    knees = joints[:, [0, 1, 5, 3, 4, 2, *range(6, 12)]]  # which moves no body's origin
    taller = places[:, 1:2] + 1.2 * (places - places[:, 1:2])
    for words, changes in {
        "_calf' .* another order": {"joint_pos": knees},
        "another robot. Retarget": {"body_pos_w": taller, "joint_names": skeleton().joint_names},
        "none of its bodies": {"body_names": [f"link{n}" for n in range(14)]},
        "bodies and their names differ: 14 and 13": {"body_names": bodies[1:]},
    }.items():
        arrays = {"joint_pos": joints, "body_pos_w": places, "body_quat_w": quats}
        np.savez(file, fps=FPS, **arrays | changes)
        with pytest.raises(UserError, match=words):
            fitted(file)
    local = with_bodies(np.hstack([np.tile([0, 0, 0, 1, 0, 0, 0], (61, 1)), joints]))[0][:, 1:]
    right = gmr(dof_pos=joints, local_body_pos=local, link_body_list=bodies[1:])
    assert fitted(tmp_path / "a.pkl", pickle.dumps(right)).length == 101
    for words, changes in {
        "another order": {"dof_pos": joints[:, [3, 4, 5, 0, 1, 2, *range(6, 12)]]},
        "local_body_pos does not": {"local_body_pos": local[[0] * 61]},
    }.items():
        with pytest.raises(UserError, match=words):
            fitted(tmp_path / "a.pkl", pickle.dumps(right | changes))
    with pytest.raises(UserError, match="toe positions"):
        fitted(tmp_path / "a.txt", amp_frames(qpos, [0, 1, 2, 3], stretch=1.3))


def test_whatever_lies_on_the_floor_bears_load(tmp_path):
    """On its back with one foot on the floor, a humanoid does not hang from that foot."""
    row = np.append([0, 0, 0.1, 0, -(0.5**0.5), 0, 0.5**0.5], np.zeros(16))
    row[13] = -0.5
    (file := tmp_path / "lying.csv").write_text(text([row] * 20))
    config, model = plan_of(
        "task=imitation", "robot=humanoid", f"task.clip={file}", "task.clip_fps=30"
    )
    (line,), warnings = motor_report(open_scene(model, config.environment))
    assert "can follow" in line and not warnings


def test_clips_of_one_name_stay_apart_and_move_to_other_ground(tmp_path):
    (file := tmp_path / "a.csv").write_text(text(table()))
    typed = "task=imitation", "robot=quadruped", f"task.clip=[{file},{file}]", "task.clip_fps=30"
    config, model = plan_of(*typed)
    change_terrain(model, config.terrain, tmp_path / "moved")
    assert list(store.stored_clip(tmp_path / "moved").names) == ["a.csv (1)", "a.csv (2)"]


def test_check_tells_a_clip_that_the_motors_can_follow_from_one_that_they_cannot(tmp_path):
    (tmp_path / "calm.csv").write_text(text(table()))
    clips = f"task.clip=[{tmp_path}/calm.csv, {tmp_path}/calm.csv]"
    for limit, verdict in ((30, "can"), (1, "cannot")):
        overrides = "robot=quadruped", clips, "task.clip_fps=[30,60]", f"robot.effort_limit={limit}"
        config, model = plan_of("task=imitation", *overrides)
        lines, warnings = motor_report(open_scene(model, config.environment))
        assert all(f"{verdict} follow" in line for line in lines) and len(lines) == 2
        assert len(warnings) == 2 * (verdict == "cannot")


@pytest.mark.slow
def test_real_clips_agree_between_their_formats(tmp_path):
    require((folder := ROBOTS.with_name("clips")).exists(), "needs the clips in ../shared/clips")
    walk, jump = "0807_yanjie_walk_001", "M_ShortMove15"
    files = ",".join(
        f"{folder}/{f}" for f in (f"{walk}.pkl", f"{walk}.csv", f"{jump}.csv", f"{jump}.npz")
    )
    config, model = plan_of(
        "task=imitation", f"task.clip=[{files}]", "task.clip_fps=[1,29.876,60,1]"
    )
    scene = open_scene(model, config.environment)
    parts = np.split(scene.clip.qpos, scene.clip.first[1:])
    for one, other in (parts[:2], parts[2:]):
        np.testing.assert_allclose(one[:330], other[:330], atol=5e-3)
    assert np.abs(scene.clip.qvel[0]).max() < 13 and scene.clip.clearance.max() > 0.15
    assert all("can follow" in line for line in motor_report(scene)[0][:2])
    robot = scene.robots[0]
    for name in (f"{walk}.csv", f"{jump}.csv", "J_ShortDance16_JazzWalk.csv"):
        rows = np.loadtxt(folder / name, delimiter=",")
        np.savetxt(tmp_path / name, rows[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 36)]], delimiter=",")
        with pytest.raises(UserError, match="in the order w, x, y, z"):
            fit_clips(
                config.task.model_copy(update={"clip": [tmp_path / name], "clip_fps": 30}), robot
            )
