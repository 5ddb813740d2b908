"""Copying runs into Weights & Biases, online or, with WANDB_MODE=offline, into `wandb/`."""

import contextlib
import math
import os
import tempfile
from pathlib import Path
from typing import Any

os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # it also governs W&B's telemetry
os.environ.setdefault("WANDB_SILENT", "true")

import wandb
from filelock import FileLock, Timeout

from rlpipe.runs.files import read_record, write_json
from rlpipe.runs.metrics import Row
from rlpipe.tracking.report import RunReport, metrics_of
from rlpipe.tracking.rows import RowReader
from rlpipe.tracking.sinks import outgoing
from rlpipe.tracking.sinks.sink import Destination, Unavailable, cause_of, digest

OFFLINE = ".offline"  # in wandb/, while the latest session was offline
EXIT_CODES = {"finished": 0, "failed": 1}  # else 255, which W&B shows as killed
SETTINGS: dict[str, Any] = {
    # These would describe the process that copies, not the run, and probe the host's cloud.
    "x_disable_stats": True,
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "disable_git": True,
    "disable_code": True,
    "console": "off",
    "symlink": False,  # its links are absolute, and a run folder may move
    "init_timeout": 30,
    "finish_timeout": 60,
    "finish_timeout_raises": True,
}


class WandbSink:
    """A `Sink` that has one run open at a time. Its W&B id is the run's uid.

    A cursor file in the run's `wandb/` says what earlier sessions have logged.
    """

    max_idle_s = math.inf  # the work is done in another process, within W&B's own time limits

    def __init__(self, project: str) -> None:
        self.project, self.reader = project, RowReader()
        self.session: Session | None = None

    def sync(self, report: RunReport) -> None:
        """Log what W&B lacks of a run. A run that another process has open is skipped."""
        outgoing.require_inside(report, "wandb/.lock", f"wandb/{OFFLINE}")
        if self.session and self.session.report.folder.path != report.folder.path:
            self.close()
        if self.session is None:
            file = _cursor_file(report, self.project)
            cursor, last = _read_cursor(file), (report.last_row or {"step": -1})["step"]
            if cursor["step"] >= last and cursor.get("rest") == _digest_of_rest(report):
                return
            file.parent.mkdir(exist_ok=True)
            try:
                self.session = Session(report, self.project, file)
            except Timeout:
                return
            except wandb.Error as error:
                advice = "WANDB_MODE=offline needs no login."
                raise Unavailable(f"{cause_of(error)} {advice}") from error
        self.session.log(report, self.reader)

    def close(self) -> None:
        """Finish the open run, with the state that it had at its last sync."""
        session, self.session = self.session, None
        if session:
            session.finish()


class Session:
    """One `wandb.init`, up to its `finish`. Raises Timeout if another process has one open."""

    def __init__(self, report: RunReport, project: str, cursor_file: Path) -> None:
        self.report, self.cursor_file = report, cursor_file
        with contextlib.ExitStack() as stack:
            stack.enter_context(FileLock(cursor_file.parent / ".lock", timeout=0))
            self.cursor = _read_cursor(cursor_file)
            sweep = report.folder.path.parent.name if report.status.get("sweep") else None
            self.run = wandb.init(
                project=project,
                id=report.status["uid"],
                dir=os.environ.get("WANDB_DIR") or report.folder.path,
                group=sweep,
                mode=_mode(report),
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(**SETTINGS),
                **self._new_labels(report),
            )
            self.lock = stack.pop_all()
        marker = cursor_file.with_name(OFFLINE)
        if self.run.offline:
            marker.touch()
            self.cursor_file = _cursor_file(report, project)  # W&B's settings may set the mode
        else:
            marker.unlink(missing_ok=True)

    def log(self, report: RunReport, reader: RowReader) -> None:
        """Log the rows and the final evaluation that are new, and keep the labels up to date."""
        self.report, run = report, self.run
        for key, value in self._new_labels(report).items():
            setattr(run, key, value)
        for row in reader.after(report.folder.metrics_file, self.cursor["step"]):
            self._log_row(row, report.time_at(row))
        final = report.final_row
        if final and final != self.cursor.get("final") and final["step"] >= self.cursor["step"]:
            self._log_row(final, report.end_time)  # W&B merges it into the row of that step
            self.cursor["final"] = final
            run.summary.update(report.scores)
        if self.cursor.get("rest") != (rest := _digest_of_rest(report)):
            run.config.update(report.params | {"about": report.provenance}, allow_val_change=True)
            run.summary["incidents"] = len(report.incidents)
            if report.verdict:
                run.summary["verdict"] = report.verdict
            self.cursor["rest"] = rest

    def finish(self) -> None:
        """Upload the run's files, and wait until W&B has everything."""
        report = self.report
        with self.lock, tempfile.TemporaryDirectory() as scratch:
            try:
                for name in outgoing.files_to_upload(report):
                    root = outgoing.upload_root(report, name, Path(scratch))
                    self.run.save(root / name, base_path=root, policy="end", glob=False)
            finally:
                self.run.finish(EXIT_CODES.get(report.state, 255))
            write_json(self.cursor_file, self.cursor)

    def _log_row(self, row: Row, seconds: float) -> None:
        self.run.log(metrics_of(row) | {"_timestamp": seconds}, step=int(row["step"]))
        self.cursor["step"] = row["step"]

    def _new_labels(self, report: RunReport) -> dict[str, Any]:
        """The labels that changed in the run folder. The rest are left as edited in W&B."""
        labels, before = _labels(report), self.cursor.get("labels", {})
        self.cursor["labels"] = labels
        return {key: value for key, value in labels.items() if value and value != before.get(key)}


def open_sink(destination: Destination) -> WandbSink:
    """Create the sink for the W&B project that the destination's experiment names."""
    return WandbSink(destination.experiment)


def _labels(report: RunReport) -> dict[str, Any]:
    tags = [f"{key}={value}" if value else key for key, value in report.tags.items()]
    if report.incidents:
        tags.append("incident")
    allowed = [tag[:64] for tag in tags if tag]
    return {"name": report.name[:128], "notes": report.launch.notes, "tags": allowed}


def _mode(report: RunReport) -> Any:
    """W&B's mode for a run. An offline run stays offline unless WANDB_MODE is set."""
    was_offline = (report.folder.path / "wandb" / OFFLINE).exists()
    return os.environ.get("WANDB_MODE") or ("offline" if was_offline else None)


def _cursor_file(report: RunReport, project: str) -> Path:
    """The cursor file for this combination of run uid, project, mode, entity and server."""
    variables = [os.environ.get(f"WANDB_{name}") for name in ("ENTITY", "BASE_URL")]
    place = digest([report.status["uid"], project, _mode(report) == "offline", variables])
    return report.folder.path / "wandb" / f".cursor-{place}.json"


def _read_cursor(file: Path) -> dict[str, Any]:
    return read_record(file, step=(int, float), labels=dict) or {"step": -1}


def _digest_of_rest(report: RunReport) -> str:
    """A digest of all that W&B gets besides the rows of metrics."""
    sizes = {name: size for name, (size, _) in report.files.items()}
    return digest([report.state, _labels(report), report.params, report.final_row, sizes])
