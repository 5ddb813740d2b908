"""Copying runs into MLflow. The progress of each copy is kept in the store itself."""

import contextlib
import os
import tempfile
from pathlib import Path
from typing import Any

from rlpipe.errors import RunFailed
from rlpipe.runs.metrics import Row
from rlpipe.tracking.mlflow import labels
from rlpipe.tracking.mlflow.access import held_credentials
from rlpipe.tracking.mlflow.location import store_note
from rlpipe.tracking.mlflow.store import UID, Store, entities, local_file_uri_to_path
from rlpipe.tracking.mlflow.sweep import find_parent, update_parent
from rlpipe.tracking.report import SCORE, RunReport, metrics_of, only_tests
from rlpipe.tracking.rows import RowReader
from rlpipe.tracking.sinks import markdown, outgoing
from rlpipe.tracking.sinks.sink import Destination, cause_of, digest

STATES = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED"}  # else KILLED
CURSOR = "env_steps"  # the step of the latest row that was copied; it comes last in each batch
VERDICT = "rlpipe.verdict"
FINAL, FILES = "mlflow.rlpipe.final", "rlpipe.artifacts"  # digests of what has been logged
WEB = ("http", "mlflow-artifacts:")  # artifact servers, which an untrusted SQLite file may name
BATCH = 999  # MLflow's limit for one transaction


class MlflowSink:
    """A `Sink` for one experiment of one store.

    With `remember`, each run's MLflow id and store are written to its status.json.
    """

    def __init__(self, destination: Destination, remember: bool = True) -> None:
        self.store, self.experiment = Store(destination.uri), destination.experiment
        self.remember, self.reader = remember, RowReader()
        self.uploaded: set[tuple[str, str, Any]] = set()
        self.parents: dict[str, tuple[Path, str]] = {}  # each sweep's folder and uid, by run id

    @property
    def max_idle_s(self) -> float:
        """Seconds that the current call to the store may stay idle."""
        return self.store.max_idle_s

    @property
    def client(self) -> Any:
        """The store's `MlflowClient`."""
        return self.store.client

    def sync(self, report: RunReport) -> None:
        """Copy what MLflow lacks of a run. Its state is set even if metrics or files fail."""
        outgoing.require_inside(report)
        with self.store.locked():
            run, parent = self._find(report)
            if run.info.lifecycle_stage != "active":  # the user deleted it there
                return
            try:
                self._log_labels(run, report, parent)
                self._log_rows(run, report)
                self._log_final(run, report)
                self._log_files(run, report)
            finally:
                self._log_state(run, report)

    def close(self) -> None:
        """Update the ranking in the parent run of each sweep whose trials were synced."""
        while self.parents:
            run_id, (sweep, uid) = self.parents.popitem()
            with self.store.locked():
                update_parent(self.store, run_id, sweep, uid)

    def _find(self, report: RunReport) -> tuple[Any, str | None]:
        """Find or create the MLflow run. Also returns the id of its sweep's parent run."""
        status, parent = report.status, None
        if status.get("sweep"):
            experiment, parent = find_parent(self.store, self.experiment, report)
            self.parents[parent] = report.folder.path.parent, status["sweep"]
        else:
            experiment = self.store.experiment(self.experiment)
        run = (
            self.store.find_run(experiment, status["uid"])
            or self._find_copied(experiment, report)
            or self.store.create_run(experiment, status["uid"], report.name, report.start_time)
        )
        note = {"mlflow_run_id": run.info.run_id, **store_note(self.store.file, report.folder)}
        if self.remember and any(status.get(key) != value for key, value in note.items()):
            with contextlib.suppress(OSError):  # in a read-only folder the uid alone links them
                report.folder.update_status(**note)
        return run, parent

    def _find_copied(self, experiment: str, report: RunReport) -> Any:
        """Find the MLflow run of a folder that was copied together with its store.

        The copy has a new uid, so the run is found by its original folder, and given that uid.
        """
        old, new = report.status.get("mlflow_store"), self.store.file
        if not (self.remember and new and isinstance(old, str) and old != str(new)):
            return None
        origin = Path(old).parent / os.path.relpath(report.folder.path, new.parent)
        if origin.resolve() == report.folder.path:
            return None
        run = self.store.runs_by_folder(experiment).pop(str(origin.resolve()), None)
        if run:
            self.client.set_tag(run.info.run_id, UID, report.status["uid"])
        return run

    def _log_labels(self, run: Any, report: RunReport, parent: str | None) -> None:
        incidents, notes, name = report.incidents, report.launch.notes, report.name
        tags = {labels.safe_key(key): text for key, text in report.provenance.items()}
        if commit := tags.pop("git_commit", None):
            tags["mlflow.source.git.commit"] = commit
        if parent:
            tags["mlflow.parentRunId"] = parent
        if report.verdict or VERDICT in run.data.tags:
            tags[VERDICT] = report.verdict
        if incidents:  # MLflow's list of runs may show only the start of a name
            words = name.split(" ")
            words.insert(1 if parent else 0, f"⚠{len(incidents)}")  # what was swept stays first
            name = " ".join(words)
            notes = "\n\n".join(filter(None, [notes, markdown.incident_list(incidents)]))
            tags |= {"incidents": str(len(incidents)), "incidents.list": ", ".join(incidents)}
        if report.failure:
            notes = "\n\n".join(filter(None, [markdown.failure(*report.failure), notes]))
        editable = {labels.NAME: name, **labels.user_tags(report.tags)}
        if notes:
            editable[labels.DESCRIPTION] = notes[: labels.LONGEST_DESCRIPTION]
        names = {report.name, report.folder.path.name, report.status.get("name") or ""}
        labels.set_labels(self.client, run, editable, names)
        labels.set_tags(self.client, run, {k: v[: labels.LONGEST_VALUE] for k, v in tags.items()})
        labels.log_params(self.client, run, report.params | {"device": report.config.device})

    def _log_rows(self, run: Any, report: RunReport) -> None:
        batch: list[entities.Metric] = []
        for row in self.reader.after(report.folder.metrics_file, run.data.metrics.get(CURSOR, -1)):
            if batch and len(batch) + len(row) >= BATCH:
                self.client.log_batch(run.info.run_id, batch)
                batch = []
            batch += _metrics(row | {CURSOR: row["step"]}, report.time_at(row))
        if batch:
            self.client.log_batch(run.info.run_id, batch)

    def _log_final(self, run: Any, report: RunReport) -> None:
        """Log the final evaluation, timed just after the last row so that MLflow shows it."""
        row, run_id = report.final_row, run.info.run_id
        if row is None or run.data.tags.get(FINAL) == digest(row):
            return
        points = {(p.step, p.value) for p in self.client.get_metric_history(run_id, SCORE)}
        is_logged = (row["step"], row.get(SCORE)) in points  # by a periodic evaluation
        if metrics := _metrics(only_tests(row) if is_logged else row, report.end_time + 0.002):
            self.client.log_batch(run_id, metrics)
        self.client.set_tag(run_id, FINAL, digest(row))

    def _log_state(self, run: Any, report: RunReport) -> None:
        state = STATES.get(report.state, "KILLED")
        end = int(report.end_time * 1000)
        if end < run.info.start_time:  # older releases stored the sync time as the start time
            end += run.info.start_time - int(report.start_time * 1000)
        if state == "RUNNING" and run.info.status != state:
            self.client.update_run(run.info.run_id, state)
        elif state != "RUNNING" and (run.info.status, run.info.end_time) != (state, end):
            self.client.set_terminated(run.info.run_id, state, end)

    def _log_files(self, run: Any, report: RunReport) -> None:
        """Upload new and changed artifacts, continuing after a failure.

        The artifact eval.json is the run's final evaluation, never a later `rlpipe eval`.
        """
        files: dict[str, Any] = outgoing.files_to_upload(report)
        files |= {"eval.json": report.final} if report.final else {}
        run_id, place, failures = run.info.run_id, run.info.artifact_uri, []
        if self.store.file and place.lower().startswith(WEB) and held_credentials("http"):
            raise RunFailed("the store keeps artifacts on a server that is not sent your login")
        is_local = self.store.file and place.startswith("file:")
        lost = is_local and not any(Path(local_file_uri_to_path(place)).glob("*"))
        if run.data.tags.get(FILES) == digest(files) and not lost:
            return
        for name, version in files.items():
            if (run_id, name, repr(version)) in self.uploaded and not lost:
                continue
            try:
                if name == "eval.json":
                    self.client.log_dict(run_id, version, name)
                else:
                    with tempfile.TemporaryDirectory() as scratch:
                        file = outgoing.upload_root(report, name, Path(scratch)) / name
                        self.client.log_artifact(run_id, str(file), os.path.dirname(name) or None)
                self.uploaded.add((run_id, name, repr(version)))
            except Exception as error:  # each kind of artifact store fails in its own way
                failures.append(f"{name} was not uploaded: {cause_of(error)}")
        if failures:
            raise RunFailed(failures[0])
        self.client.set_tag(run_id, FILES, digest(files))


def open_sink(destination: Destination) -> MlflowSink:
    """Create the sink for a destination's store and experiment."""
    return MlflowSink(destination)


def _metrics(row: Row, seconds: float) -> list[entities.Metric]:
    step, stamp = int(row["step"]), int(seconds * 1000)
    values = {labels.safe_key(key): float(value) for key, value in metrics_of(row).items()}
    return [entities.Metric(key, value, stamp, step) for key, value in values.items()]
