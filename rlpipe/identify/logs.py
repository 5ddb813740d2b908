"""A robot's log: its joints' targets and positions over time, from CSV or from PACE's format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from rlpipe.errors import UserError, suggest
from rlpipe.identify.pace import read_pace
from rlpipe.robots.names import some
from rlpipe.system.table import Table, read_table, read_text

MAX_S, MIN_S = 300, 2  # the duration of all logs together, and of each one
MAX_PERIOD_S, GAP_S = 0.05, 0.1  # the longest median time between rows; a longer one is a gap
UNIT = re.compile(r"\s*[(\[].*[)\]]$")


@dataclass(frozen=True)
class Log:
    """The rows of a log that have every value. Time is in s from its start, and angles in rad."""

    name: str
    joints: list[str]
    time: np.ndarray  # (n,)
    targets: np.ndarray  # (n, joints)
    positions: np.ndarray
    others: dict[str, np.ndarray] = field(default_factory=dict)  # further columns, in lower case

    @property
    def period(self) -> float:
        """The median time between two rows, in s."""
        return float(np.median(np.diff(self.time)))

    def stretches(self) -> list[slice]:
        """The slices of rows into which the log's gaps divide it."""
        cuts = 1 + np.flatnonzero(np.diff(self.time) > max(GAP_S, 3 * self.period))
        return list(map(slice, [0, *cuts], [*cuts, len(self.time)]))

    def rows(self, rows: slice | np.ndarray) -> "Log":
        """The log with only these rows."""
        arrays = {key: getattr(self, key)[rows] for key in ("time", "targets", "positions")}
        return replace(self, others={k: v[rows] for k, v in self.others.items()}, **arrays)

    def at(self, times: np.ndarray, values: np.ndarray) -> np.ndarray:
        """(len(times), k): `values` (n, k), one for each row, interpolated linearly at `times`."""
        return np.column_stack([np.interp(times, self.time, column) for column in values.T])

    def held_targets(self, starts: np.ndarray, span: float) -> np.ndarray:
        """(len(starts), joints): the mean target over `span` seconds from each of `starts`.

        A row's target holds until the next row. Rows that the logger dropped are interpolated.
        """
        counts = np.maximum(np.round(np.diff(self.time) / self.period - 0.25), 1)
        places = np.append(0, np.cumsum(counts))
        time = np.interp(np.arange(places[-1] + 1), places, self.time)
        targets, time = self.at(time, self.targets), np.append(time, time[-1] + 1)
        targets, time = np.vstack([targets[0], targets]), np.append(time[0] - 1, time)
        sums = np.cumsum(np.vstack([0 * targets[0], targets * np.diff(time)[:, None]]), axis=0)
        ends = [[np.interp(starts + n * span, time, column) for column in sums.T] for n in (1, 0)]
        return np.subtract(ends[0], ends[1]).T / span

    def speeds(self) -> np.ndarray:
        """(n, joints): the joints' speeds in rad/s, by central differences that span no gap."""
        reach, parts = max(self.period, 0.004), [self.time[rows] for rows in self.stretches()]
        after, before = (
            np.concatenate([np.clip(time + sign * reach, time[0], time[-1]) for time in parts])
            for sign in (1, -1)
        )
        moves = self.at(after, self.positions) - self.at(before, self.positions)
        return moves / np.maximum(after - before, 1e-9)[:, None]


def read_logs(files: Sequence[str], known: Sequence[str], order: Sequence[str] | None) -> list[Log]:
    """Read logs of a robot with the `known` joints. `order` is that of a PACE file's columns."""
    logs = []
    for file in (Path(name).expanduser() for name in files):
        try:
            if not file.is_file():
                raise UserError("there is no such file.")
            is_pace = file.suffix.lower() in (".pt", ".pth")
            logs.append(_cleaned(_pace(file, order or known) if is_pace else _csv(file, known)))
        except UnicodeDecodeError:
            raise UserError(f"identify.log: {file} is not UTF-8 text. Save it as such.") from None
        except UserError as error:
            raise UserError(f"identify.log: {file}: {error}") from None
    if (seconds := sum(np.minimum(np.diff(log.time), GAP_S).sum() for log in logs)) > MAX_S:
        raise UserError(
            f"identify.log: it lasts {seconds:,.0f} s, and the limit is {MAX_S} s. Cut it."
        )
    return logs


def _pace(file: Path, joints: Sequence[str]) -> Log:
    time, targets, positions = read_pace(file)
    if targets.shape[1] != len(joints):
        raise UserError(
            f"it has {targets.shape[1]} joints and no names, and the robot has {len(joints)}. List "
            "them in its order, as identify.joints=[...]."
        )
    return Log(file.name, list(joints), time, targets, positions)


def _csv(file: Path, known: Sequence[str]) -> Log:
    table = read_table(read_text(file))
    names = [UNIT.sub("", name).strip().lower() for name in table.names or []]
    if "time" not in names:
        raise UserError("it needs a header with the columns time, JOINT_target and JOINT_pos.")
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"it has two columns called {twice[0]}.")
    spelt = {joint.lower(): joint for joint in known}
    named = dict.fromkeys(m[1] for name in names if (m := re.fullmatch(r"(.+)_(target|pos)", name)))
    for name in named:
        ends = [end for end in ("_target", "_pos") if name + end in names]
        if name not in spelt and len(ends) == 2:
            raise UserError(f"the robot has no servo on a joint '{name}'. {suggest(name, known)}")
        if name in spelt and len(ends) == 1:
            lacking = "_pos" if ends == ["_target"] else "_target"
            raise UserError(f"it has {spelt[name]}{ends[0]}, but no {spelt[name]}{lacking}.")
    if not (joints := [joint for joint in known if joint.lower() in named]):
        raise UserError(f"it has no columns JOINT_target and JOINT_pos for any of {some(known)}.")
    wanted = ["time", *(joint.lower() + end for end in ("_target", "_pos") for joint in joints)]
    columns = [names.index(name) for name in wanted]
    filled = table.cells[columns].ne("")  # an empty cell is a dropped reading
    if empty := [column for column in columns if not filled[column].any()]:
        raise UserError(f"its column {names[empty[0]]} is empty.")
    whole = filled.all(axis=1)
    table = Table(table.names, table.cells[whole], table.numeric[whole])
    further = [c for c in range(len(names)) if c not in columns and table.numeric[c].all()]
    time, targets, positions = np.hsplit(table.numbers(columns), [1, 1 + len(joints)])
    others = dict(zip((names[c] for c in further), table.numbers(further).T, strict=True))
    return Log(file.name, joints, time[:, 0], targets, positions, others)


def _cleaned(log: Log) -> Log:
    """The log sorted and started at time 0, without incomplete rows and repeated time stamps."""
    log = log.rows(np.isfinite(np.column_stack([log.time, log.targets, log.positions])).all(axis=1))
    steps = np.diff(log.time)
    if (steps < -GAP_S).any():
        back = np.flatnonzero(steps < -GAP_S)[0]
        raise UserError(
            f"its time jumps back from {log.time[back]:g} to {log.time[back + 1]:g}. Give each "
            "recording as a file of its own, as identify.log=[a.csv,b.csv]."
        )
    count, log = len(log.time), log.rows(np.unique(log.time, return_index=True)[1])
    if len(log.time) < count / 2:
        raise UserError("most of its time stamps repeat. Save them with more digits.")
    if len(log.time) < 2 or log.time[-1] - log.time[0] < MIN_S:
        raise UserError(f"it has under {MIN_S} s of complete rows.")
    if log.period > MAX_PERIOD_S:
        raise UserError(
            f"its rows are {log.period:g} s apart. The time must be in s, not in ms or in steps, "
            f"with {1 / MAX_PERIOD_S:.0f} rows a second or more."
        )
    others = {name: values for name, values in log.others.items() if np.isfinite(values).all()}
    return replace(log, time=log.time - log.time[0], others=others)
