"""An MLflow store: taking turns at it, being patient with it, and its experiments."""

import contextlib
import math
import os
import re
import sqlite3
import sys
import time
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL

from rlpipe.tracking.mlflow.location import ENVIRONMENT, is_writable, sqlite_file
from rlpipe.tracking.sinks.sink import Unavailable, cause_of

os.environ.update(ENVIRONMENT | os.environ)

from mlflow import MlflowClient
from mlflow.entities import ViewType

ARTIFACTS = "mlflow-artifacts"  # beside an SQLite file
UID = "rlpipe.uid"
TURN_S = 120  # many trials that end together take turns at one store
FIRST_ANSWER_S, LATER_ANSWER_S = 8, 35  # a store that has answered before gets more time
# The pauses before a call is made again, by the HTTP status that it was refused with.
PAUSES_S = {
    429: (0.25, 0.5, 1, 2, 4, 8, 16, 32),
    **dict.fromkeys((500, 502, 503, 504), (0.5, 1, 3)),
}


class PatientClient:
    """Has the methods of `MlflowClient`, and calls again where a busy server refuses."""

    def __init__(self, uri: str) -> None:
        self.uri, self.max_idle_s, self.refusals = uri, math.inf, 0
        self.answer_s = FIRST_ANSWER_S

    @cached_property
    def _client(self) -> MlflowClient:
        return MlflowClient(self.uri)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return partial(self._call, name)

    def _call(self, name: str, /, *arguments: Any, **options: Any) -> Any:
        while True:
            try:
                answer = getattr(self._client, name)(*arguments, **options)
            except Exception as error:
                status = _http_status(error)
                pauses = PAUSES_S.get(status, ())
                # After other statuses the server may have done the work, and must not do it twice.
                repeatable = status in (429, 503) or not name.startswith("create_")
                if self.refusals >= len(pauses) or not repeatable:
                    raise
                self.max_idle_s = pauses[self.refusals] + LATER_ANSWER_S
                time.sleep(pauses[self.refusals])
                self.refusals += 1
            else:
                self.max_idle_s = self.answer_s = LATER_ANSWER_S
                self.refusals = 0
                return answer


class Store:
    """A tracking server, a database, or an SQLite file with its artifacts beside it."""

    def __init__(self, uri: str) -> None:
        self.file, self.uri = sqlite_file(uri), uri
        if uri.startswith("/"):  # SQLAlchemy knows which characters of a path it would misread
            self.uri = URL.create("sqlite", database=uri).render_as_string()
        self.client = PatientClient(self.uri)
        self.relocated = False
        self.listings: dict[str, dict[str, Any]] = {}

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Use `client` only in here. Processes that write one SQLite store at once crash."""
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self.client, "max_idle_s", math.inf)
            if self.file:
                if not is_writable(self.file):
                    raise Unavailable("it is read-only; name another store with tracking.uri")
                self.file.parent.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(f"{self.file}.lock", timeout=TURN_S))
                except Timeout:
                    raise Unavailable("another process holds the store") from None
            self.client.max_idle_s = self.client.answer_s
            if self.file and not self.relocated:
                try:
                    _relocate_artifacts(self.file)
                except sqlite3.Error as error:
                    raise Unavailable(str(error)) from error
                self.relocated = True
            yield

    def experiment(self, name: str) -> str:
        """The id of the active experiment of that name, which is made if need be."""
        try:
            found = self.client.get_experiment_by_name(name)
        except Exception as error:  # this is the first call of any sync
            raise Unavailable(cause_of(error)) from error
        if found and found.lifecycle_stage == "active":
            return found.experiment_id
        if found:  # a deleted experiment keeps its name, and only an active one can be renamed
            retired = f"{name[:400]} (deleted, id {found.experiment_id})"
            self.client.restore_experiment(found.experiment_id)
            try:
                self.client.rename_experiment(found.experiment_id, retired)
            finally:
                self.client.delete_experiment(found.experiment_id)
            print(
                f"The MLflow experiment '{name}' was deleted, so a new one is made. "
                f"The old one stays deleted, as '{retired}'.",
                file=sys.stderr,
            )
        location = (self.file.parent / ARTIFACTS).as_uri() if self.file else None
        kind = {"mlflow.experimentKind": "custom_model_development"}  # else the UI opens on GenAI
        try:
            return self.client.create_experiment(name, location, kind)
        except Exception:  # on a server, another run may have been quicker
            if found := self.client.get_experiment_by_name(name):
                return found.experiment_id
            raise

    def find_run(self, experiment: str, uid: str) -> Any:
        """The run that stands for a run folder or a sweep, deleted or not; else None."""
        query = f"tags.`{UID}` = '{int(uid, 16):032x}'"
        found = self.client.search_runs([experiment], query, ViewType.ALL)
        return found[-1] if found else None

    def runs_by_folder(self, experiment: str) -> dict[str, Any]:
        """An experiment's runs by the folder that each was last synced from. It is read once."""
        if experiment not in self.listings:
            runs = self.client.search_runs([experiment], "", ViewType.ALL, max_results=50_000)
            self.listings[experiment] = {run.data.tags.get("exp_dir"): run for run in runs[::-1]}
        return self.listings[experiment]

    def create_run(self, experiment: str, uid: str, name: str, start_time: float) -> Any:
        """MLflow takes a run's start time only here. It is in seconds since the epoch."""
        return self.client.create_run(experiment, int(start_time * 1000), {UID: uid}, name)


def _http_status(error: Exception) -> int:
    """MLflow passes a refusal's status on only in its message."""
    pattern = (
        r"too many (\d{3}) error responses|error code (\d{3})|^(\d{3}) (?:Client|Server) Error"
    )
    match = re.search(pattern, str(error))
    return int(match[match.lastindex or 0]) if match else 0


def _relocate_artifacts(file: Path) -> None:
    """The store holds absolute paths, which MLflow has no call to change after a move or a copy."""
    if not file.exists() or not file.stat().st_size:
        return
    from mlflow.utils.file_utils import local_file_uri_to_path

    here = file.parent / ARTIFACTS
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master")}
        if not {"experiments", "runs"} <= tables:
            return
        places = database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
        for (old,) in places:
            if old == here.as_uri() or not re.fullmatch(f"file://.*/{ARTIFACTS}", old or ""):
                continue
            if os.path.exists(local_file_uri_to_path(old)) and not here.exists():
                continue  # the file has moved alone
            paths = {"old": old, "new": here.as_uri()}
            database.execute(
                "UPDATE experiments SET artifact_location = :new WHERE artifact_location = :old",
                paths,
            )
            database.execute(
                "UPDATE runs SET artifact_uri = :new || substr(artifact_uri, length(:old) + 1) "
                "WHERE substr(artifact_uri, 1, length(:old) + 1) = :old || '/'",
                paths,
            )
