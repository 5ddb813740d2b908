"""Copying runs into TensorBoard event files, in `tensorboard/` of each run's folder."""

import math
import os
from collections.abc import Iterator
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from rlpipe.runs.files import exclusively, read_record, write_json
from rlpipe.runs.metrics import Row
from rlpipe.tracking.report import SCORE, RunReport, metrics_of, only_tests
from rlpipe.tracking.rows import RowReader
from rlpipe.tracking.sinks import markdown, outgoing
from rlpipe.tracking.sinks.sink import Destination, digest

EVENTS, CURSOR = "events.out.tfevents.rlpipe", ".cursor.json"
LARGEST = 3e38  # TensorBoard's scalars are float32


class TensorBoardSink:
    """A `Sink` for TensorBoard. A cursor file records the event file's valid size and step."""

    max_idle_s = math.inf

    def __init__(self) -> None:
        self.reader = RowReader()

    def sync(self, report: RunReport) -> None:
        """Append the new events. A folder that is up to date is not written to."""
        outgoing.require_inside(report, f"tensorboard/{EVENTS}", "tensorboard/.lock")
        place = report.folder.path / "tensorboard"
        about = _about(report)
        wanted = {"about": digest(about), "final": digest(report.final_row)}
        cursor, last = self._cursor(report), (report.last_row or {"step": -1})["step"]
        if cursor["size"] and cursor["step"] >= last and cursor == cursor | wanted:
            return
        place.mkdir(exist_ok=True)
        with exclusively(place / ".lock"), (place / EVENTS).open("ab") as file:
            cursor = self._cursor(report)
            file.truncate(cursor["size"])  # drop what an interrupted sync left
            writer = RecordWriter(file)
            for event in self._events(report, cursor, about):
                writer.write(event.SerializeToString())
            file.flush()
            os.fsync(file.fileno())
            write_json(place / CURSOR, cursor | wanted | {"size": os.fstat(file.fileno()).st_size})

    def close(self) -> None:
        """Do nothing, since each sync is complete in itself."""

    def _cursor(self, report: RunReport) -> dict[str, Any]:
        place = report.folder.path / "tensorboard"
        cursor = read_record(place / CURSOR, size=int, step=(int, float))
        size = (place / EVENTS).stat().st_size if (place / EVENTS).exists() else 0
        return cursor if cursor and 0 < cursor["size"] <= size else {"size": 0, "step": -1}

    def _events(
        self, report: RunReport, cursor: dict[str, Any], about: dict[str, str]
    ) -> Iterator[Event]:
        """Yield the events after `cursor`, and advance its step."""
        if not cursor["size"]:
            yield Event(wall_time=report.start_time, file_version="brain.Event:2")
            yield Event(wall_time=report.start_time, summary=_hparams(report))
        for row in self.reader.after(report.folder.metrics_file, cursor["step"]):
            cursor["step"] = row["step"]
            yield _scalars(row, report.time_at(row))
        final, last = report.final_row, report.last_row or {}
        if final and cursor.get("final") != digest(final) and final["step"] >= cursor["step"]:
            is_logged = (last.get("step"), last.get(SCORE)) == (final["step"], final.get(SCORE))
            yield _scalars(only_tests(final) if is_logged else final, report.end_time)
        if cursor.get("about") != digest(about):
            for tag, text in about.items():
                step = max(0, int(cursor["step"]))
                yield Event(wall_time=report.end_time, step=step, summary=text_pb(tag, text))


def open_sink(destination: Destination) -> TensorBoardSink:
    """Create the sink. It writes into each run's own folder, whatever the destination."""
    return TensorBoardSink()


def _scalars(row: Row, seconds: float) -> Event:
    values = [
        Summary.Value(tag=key, simple_value=max(-LARGEST, min(value, LARGEST)))
        for key, value in metrics_of(row).items()
    ]
    return Event(wall_time=seconds, step=int(row["step"]), summary=Summary(value=values))


def _hparams(report: RunReport) -> Summary:
    values = {
        key: value if isinstance(value, bool | int | float | str) else str(value)
        for key, value in report.params.items()
    }
    return hparams_pb(values, report.status["uid"], report.start_time)


def _about(report: RunReport) -> dict[str, str]:
    """The texts of TensorBoard's Text tab, by tag."""
    tags = [markdown.code(f"{key}={value}" if value else key) for key, value in report.tags.items()]
    texts = {
        "name": markdown.code(report.name),
        "notes": report.launch.notes,
        "tags": " ".join(tags),
        "verdict": report.verdict and markdown.code(report.verdict),
        "incidents": report.incidents and markdown.incident_list(report.incidents),
    }
    return {tag: text for tag, text in texts.items() if text}
