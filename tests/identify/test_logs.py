"""Reading a robot's log, and naming what is wrong with one."""

import pickle
import zipfile

import numpy as np
import pytest
from support import ROBOTS, require

from rlpipe.errors import UserError
from rlpipe.identify.logs import Log, read_logs
from rlpipe.identify.mistakes import require_sound

RANGES = {"Hip": (-1.0, 1.0), "thigh": (-1.0, 3.0), "knee": (-2.7, -0.8)}
HEADER = ["time", *(joint + end for end in ("_target", "_pos") for joint in RANGES)]
GO2 = ROBOTS.with_name("public_robots") / "go2"


def table(seconds=8, rate=50):
    """Joints that follow their targets 30 ms late."""
    time = np.arange(seconds * rate)[:, None] / rate
    paths = [[0, 0.9, -1.8] + 0.3 * np.sin(3 * (time - lag) + [0, 2.4, 4.8]) for lag in (0, 0.03)]
    return np.hstack([time, *paths]).round(5)


def text_of(rows, header=HEADER, separator=","):
    return "\n".join(separator.join(map(str, row)) for row in [header, *rows]) + "\n"


def read(tmp_path, text, name="log.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    (log,) = read_logs([str(tmp_path / name)], list(RANGES), None)
    require_sound(log, RANGES)
    return log


@pytest.mark.parametrize(
    "saved",
    [
        lambda rows: text_of(rows),
        lambda rows: (
            "\ufeff" + text_of(rows, separator=";").replace(".", ",").replace("\n", "\r\n")
        ),
        lambda rows: "Rig 2, second try\n\n" + text_of(rows, [n.upper() for n in HEADER], "\t"),
        lambda rows: text_of(rows[:, ::-1], [f"{name} (rad)" for name in HEADER[::-1]]),
        lambda rows: text_of([[*row, "ok", 7] for row in rows], [*HEADER, "note", "base_pos"]),
        lambda rows: text_of(np.repeat(rows, [2] + [1] * (len(rows) - 1), axis=0)) + ",,,,,,\n",
        lambda rows: text_of(rows + 1.7e9 * np.eye(7)[0]),
    ],
)
def test_a_log_reads_alike_however_it_was_saved(tmp_path, saved):
    log = read(tmp_path, saved(table()))
    assert log.joints == list(RANGES)
    np.testing.assert_allclose(
        np.column_stack([log.time, log.targets, log.positions]), table(), atol=1e-6
    )


def test_incomplete_rows_are_dropped_and_a_long_gap_splits_the_log(tmp_path):
    rows = np.delete(table(), np.s_[100:150], axis=0).astype(object)
    rows[10, 4], rows[20, 1] = "", "nan"
    log = read(tmp_path, text_of(rows[:, [0, 1, 3, 4, 6]], np.take(HEADER, [0, 1, 3, 4, 6])))
    assert log.joints == ["Hip", "knee"]
    assert [len(log.time[rows]) for rows in log.stretches()] == [98, 250]


def test_a_target_holds_until_the_next_and_a_dropped_one_is_interpolated():
    time = np.array([0, 1, 2, 4, 5]) / 100
    log = Log("", ["a"], time, 100 * time[:, None], np.zeros((5, 1)))
    held = log.held_targets(np.array([-0.05, 0.01, 0.0175, 0.032, 0.06]), 0.005)
    np.testing.assert_allclose(held[:, 0], [0, 1, 1.5, 3, 5], atol=1e-9)


def changed(columns, change):
    rows = table()
    rows[:, columns] = change(rows)
    return text_of(rows)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (changed(np.s_[1:], lambda r: np.degrees(r[:, 1:])), "Hip_target, .* in degrees"),
        (changed(np.s_[4:], lambda r: np.degrees(r[:, 4:])), "Hip_pos, thigh_pos, knee_pos reach"),
        (changed([4, 5], lambda r: r[:, [5, 4]]), "Hip_pos follows the target of thigh"),
        (
            changed(np.s_[1:], lambda r: np.roll(r[:, 1:], 3, 1)),
            "_target and _pos seem to be swapped",
        ),
        (
            changed([1, 3, 4, 6], lambda r: r[:, [3, 1, 6, 4]]),
            "Hip_pos runs .* swapped with those of knee",
        ),
        (changed(4, lambda r: -r[:, 4]), "Hip_pos moves against Hip_target"),
        (changed(6, lambda r: -r[:, 6]), "knee_pos moves against"),
        (changed([3, 6], lambda r: -r[:, [3, 6]]), "knee_pos runs .* its sign is flipped"),
        (changed(np.s_[1:], lambda r: r[0, 1:]), "its targets do not move"),
        (changed(np.s_[4:], lambda r: r[0, 4:]), "its positions do not move"),
        (changed(5, lambda r: 0.9), "thigh_pos does not move.*motor off"),
        (changed(np.s_[4:], lambda r: r[:, 1:4]), "a copy of its targets"),
        (changed(0, lambda r: 1000 * r[:, 0]), "20 s apart.*not in ms"),
        (changed(0, lambda r: r[:, 0] % 5), "jumps back from 4.98 to 0"),
        (changed(0, lambda r: r[:, 0].round(1)), "time stamps repeat"),
        (text_of(table(1)), "under 2 s"),
        (text_of([[*row[:-1], ""] for row in table()]), "column knee_pos is empty"),
        (text_of(table(301, 25)), "the limit is 300 s"),
        (text_of(table()).replace("thigh", "thihg"), "no servo on a joint 'thihg'.*thigh"),
        (text_of(table()[:, :4], HEADER[:4]), "Hip_target, but no Hip_pos"),
        (text_of(table()).replace("knee_pos", "hip_pos"), "two columns called hip_pos"),
        (text_of(table()).partition("\n")[2], "needs a header"),
        (text_of(table()).replace("\n0.2,", "\n0.2s,"), "line 12, column 1 is '0.2s'"),
        (text_of(table()).encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_faulty_log_gets_its_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=f"identify.log: .*{message}"):
        read(tmp_path, text)


def test_paces_file_holds_what_its_csv_holds():
    require(GO2.exists(), "needs the Go2 log in ../shared/public_robots")
    header = (GO2 / "log.csv").read_text().partition("\n")[0].split(",")
    joints = [name.removesuffix("_target") for name in header[1:13]]
    one, other = read_logs([str(GO2 / "traj_0.pt"), str(GO2 / "log.csv")], joints, None)
    for part in ("time", "targets", "positions"):
        np.testing.assert_allclose(getattr(one, part), getattr(other, part), atol=1e-5)
    with pytest.raises(UserError, match=r"12 joints and no names.*identify\.joints"):
        read_logs([str(GO2 / "traj_0.pt")], joints[:6], None)


def test_a_pt_file_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    with zipfile.ZipFile(tmp_path / "it.zip", "w") as archive:
        archive.writestr("it/data.pkl", pickle.dumps({"time": Maker()}))
    with pytest.raises(UserError, match="only float tensors"):
        read(tmp_path, (tmp_path / "it.zip").read_bytes(), "log.pt")
    assert not (tmp_path / "made").exists()
    with pytest.raises(UserError, match=r"torch\.save did not write it"):
        read(tmp_path, "text", "log.pt")


def test_speeds_beside_a_gap_come_from_their_own_side():
    time = np.r_[0:10, 50:60] / 100
    log = Log("", ["a"], time, np.zeros((20, 1)), np.where(time < 0.3, time, -2 * time)[:, None])
    np.testing.assert_allclose(log.speeds()[:, 0], [1] * 10 + [-2] * 10)
    np.testing.assert_allclose(log.rows(np.s_[10:]).speeds(), -2)


def test_a_further_column_with_nan_is_left_out_unless_that_row_is_dropped(tmp_path):
    rows = np.column_stack([table(), np.ones((400, 2))])
    rows[10, -1] = rows[20, 1:] = np.nan
    log = read(tmp_path, text_of(rows, [*HEADER, "hip_vel", "knee_vel"]))
    assert list(log.others) == ["hip_vel"] and len(log.time) == 399
