"""Copying run folders into MLflow. A copy can be repeated, or cut short, at any time."""

import contextlib
import hashlib
import os
import time
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from rlpipe.config.changes import training_values
from rlpipe.config.schema import Config
from rlpipe.runs import tracking
from rlpipe.runs.files import read_json
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import rows_from

os.environ.update({key: os.environ.get(key, v) for key, v in tracking.ENVIRONMENT.items()})

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

STATES = {"running": "RUNNING", "interrupted": "KILLED", "finished": "FINISHED", "failed": "FAILED"}
CURSOR = "env_steps"  # logged last in each batch: the store itself knows how far it has got
ARTIFACTS = (
    *("config.yaml", "eval.json", "*.png", "videos/*.mp4", "export/policy.*"),
    *("incidents/*/*.md", "incidents/*/*.json", "incidents/*/*.png", "incidents/*/*.mp4"),
)


class Mirror:
    def __init__(self, uri: str) -> None:
        self.uri, self.file = uri, tracking.sqlite_file(uri)
        self.offsets: dict[Path, int] = {}

    def turn(self) -> contextlib.AbstractContextManager[Any]:
        """Processes that create or write one SQLite store at the same moment crash."""
        if self.file is None:
            return contextlib.nullcontext()
        self.file.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(f"{self.file}.lock")

    @cached_property
    def client(self) -> MlflowClient:
        return MlflowClient(self.uri)

    def sync(self, folder: RunFolder) -> None:
        """Call this during a `turn`."""
        folder.adopt()
        config, status = folder.config(), folder.status()
        experiment = self._experiment(folder.launch_config().tracking.experiment)
        tags = {"mlflow.runName": status.get("name") or folder.path.name, **_tags(folder)}
        if status.get("sweep"):
            with FileLock(folder.path.parent / ".mlflow.lock"):
                parent = self._run(experiment, status["sweep"], f"sweep {folder.path.parent.name}")
            tags["mlflow.parentRunId"] = parent.info.run_id
            if parent.info.status == "RUNNING":  # it only groups its trials
                self.client.set_terminated(parent.info.run_id)
        run = self._run(experiment, status["uid"], tags["mlflow.runName"])
        run_id = run.info.run_id
        if status["mlflow_run_id"] != run_id:
            folder.update_status(mlflow_run_id=run_id, mlflow_store=self.file and str(self.file))
        if run.info.lifecycle_stage != "active":  # the user deleted it there
            return
        self._log_config(run, config, tags)
        self._log_rows(run, folder)
        self._log_artifacts(run, folder)
        state = status["state"]
        if state == "running" and not (folder.is_live() or status["slurm_job"]):
            state = "interrupted"
        if STATES[state] != run.info.status:
            if state == "running":
                self.client.update_run(run_id, "RUNNING")
            else:
                self.client.set_terminated(run_id, STATES[state])

    def _experiment(self, name: str) -> str:
        found = self.client.get_experiment_by_name(name)
        if found:
            return found.experiment_id
        location = (self.file.parent / "mlflow-artifacts").as_uri() if self.file else None
        kind = {"mlflow.experimentKind": "custom_model_development"}  # else the UI opens on GenAI
        return self.client.create_experiment(name, location, kind)

    def _run(self, experiment: str, uid: str, name: str) -> Any:
        query = f"tags.`rlpipe.uid` = '{int(uid, 16):032x}'"
        found = self.client.search_runs([experiment], query, run_view_type=3)
        return (
            found[0]
            if found
            else self.client.create_run(experiment, None, {"rlpipe.uid": uid}, name)
        )

    def _log_config(self, run: Any, config: Config, tags: dict[str, str]) -> None:
        """MLflow refuses to change a param, so a later value goes into a tag."""
        params = []
        for key, value in (training_values(config) | {"device": config.device}).items():
            # Keys of the robot's mappings are patterns, whose characters MLflow may refuse.
            key = "".join(c if c.isalnum() or c in "_-." else "_" for c in key)[:240]
            text = str(value)[:5000]
            if key not in run.data.params:
                params.append(Param(key, text))
            elif run.data.params[key] != text or f"now.{key}" in run.data.tags:
                tags[f"now.{key}"] = text
        params = list({param.key: param for param in params}.values())
        changed = [
            RunTag(key, text) for key, text in tags.items() if run.data.tags.get(key) != text
        ]
        if params or changed:
            self.client.log_batch(run.info.run_id, params=params, tags=changed)

    def _log_rows(self, run: Any, folder: RunFolder) -> None:
        logged, now = run.data.metrics.get(CURSOR, -1), int(time.time() * 1000)
        # Go on from the last row read, unless a resumed run has rewritten the file up to there.
        start = offset = self.offsets.get(folder.path, 0)
        last = next(rows_from(folder.metrics_file, offset), None)
        if last is None or last[0]["step"] > logged:
            start = offset = 0
        batch: list[Metric] = []
        for row, end in rows_from(folder.metrics_file, offset):
            start, offset, step = offset, end, int(row.pop("step"))
            if step <= logged:
                continue
            if batch and len(batch) + len(row) >= 999:  # MLflow's limit for one transaction
                self.client.log_batch(run.info.run_id, batch)
                batch = []
            stamp = int(row.pop("perf/time", now / 1000) * 1000)
            batch += [
                Metric(key, value, stamp, step) for key, value in (row | {CURSOR: step}).items()
            ]
        if batch:
            self.client.log_batch(run.info.run_id, batch)
        self.offsets[folder.path] = start

    def _log_artifacts(self, run: Any, folder: RunFolder) -> None:
        files = sorted(f for glob in ARTIFACTS for f in folder.path.glob(glob) if f.name[0] != ".")
        listing = [(file.name, file.stat().st_size, file.stat().st_mtime) for file in files]
        digest = hashlib.sha256(repr(listing).encode()).hexdigest()[:12]
        if run.data.tags.get("rlpipe.artifacts") != digest:
            for file in files:
                place = file.parent.relative_to(folder.path)
                self.client.log_artifact(
                    run.info.run_id, str(file), str(place) if place.parts else None
                )
            self.client.set_tag(run.info.run_id, "rlpipe.artifacts", digest)


def _tags(folder: RunFolder) -> dict[str, str]:
    status = folder.status()
    tags = {"exp_dir": str(folder.path), "restarts": str(status["restarts"])}
    if folder.about_file.exists():
        about = read_json(folder.about_file)
        tags |= {f"version.{name}": version for name, version in about["versions"].items()}
        tags |= {"host": about["host"], "devices": ", ".join(about["devices"])}
        if about["git_commit"]:
            tags["mlflow.source.git.commit"] = about["git_commit"]
    tags |= {f"init_from.{key}": str(value) for key, value in status.get("lineage", {}).items()}
    incidents = sorted(path.parent.name for path in folder.incidents.glob("*/incident.json"))
    return tags | ({"incidents": ", ".join(incidents)[:5000]} if incidents else {})
