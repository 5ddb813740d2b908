"""An MLflow store: its client, its lock, its experiments and the lookup of runs."""

import contextlib
import logging
import math
import os
import re
import sqlite3
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL

from rlpipe.tracking.mlflow.location import ENVIRONMENT, is_writable, sqlite_file
from rlpipe.tracking.sinks.sink import Unavailable, cause_of

os.environ.update(ENVIRONMENT | os.environ)

# MLflow reads those variables when it is imported, so other modules take its names from here.
from mlflow import MlflowClient, entities
from mlflow.utils.file_utils import local_file_uri_to_path

log = logging.getLogger(__name__)

ARTIFACTS = "mlflow-artifacts"  # beside an SQLite file
UID = "rlpipe.uid"
MOST_RUNS = 50_000  # MLflow's limit for one search
LOCK_WAIT_S = 120  # many trials may end together, and queue for one store
FIRST_ANSWER_S, LATER_ANSWER_S = 8, 35  # a store that has answered before gets more time


class Store:
    """A tracking server, a database, or an SQLite file with its artifacts beside it."""

    def __init__(self, uri: str) -> None:
        self.file, self.uri = sqlite_file(uri), uri
        if uri.startswith("/"):  # SQLAlchemy knows which characters of a path it would misread
            self.uri = URL.create("sqlite", database=uri).render_as_string()
        self.max_idle_s: float = math.inf  # see `Sink.max_idle_s`
        self.has_answered = False
        self.relocated = False
        self.listings: dict[str, dict[str, Any]] = {}

    @cached_property
    def client(self) -> MlflowClient:
        """MLflow's client. Making it creates an SQLite store's tables, so use it in `locked`."""
        return MlflowClient(self.uri)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock an SQLite store, since concurrent writers crash. Use `client` only in here."""
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "max_idle_s", math.inf)
            if self.file:
                if not is_writable(self.file):
                    raise Unavailable("it is read-only; name another store with tracking.uri")
                self.file.parent.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(f"{self.file}.lock", timeout=LOCK_WAIT_S))
                except Timeout:
                    raise Unavailable("another process holds the store") from None
            self.max_idle_s = LATER_ANSWER_S if self.has_answered else FIRST_ANSWER_S
            if self.file and not self.relocated:
                try:
                    _relocate_artifacts(self.file)
                except sqlite3.Error as error:
                    raise Unavailable(str(error)) from error
                self.relocated = True
            yield

    def experiment(self, name: str) -> str:
        """The id of the active experiment with this name, which is created if necessary."""
        try:
            found = self.client.get_experiment_by_name(name)
        except Exception as error:  # this is the first call of any sync
            raise Unavailable(cause_of(error)) from error
        self.has_answered, self.max_idle_s = True, LATER_ANSWER_S
        if found and found.lifecycle_stage == "active":
            return found.experiment_id
        if found:  # a deleted experiment keeps its name, and only an active one can be renamed
            retired = f"{name[:400]} (deleted, id {found.experiment_id})"
            self.client.restore_experiment(found.experiment_id)
            try:
                self.client.rename_experiment(found.experiment_id, retired)
            finally:
                self.client.delete_experiment(found.experiment_id)
            log.warning(
                f"The MLflow experiment '{name}' was deleted, so a new one is made. "
                f"The old one stays deleted, as '{retired}'."
            )
        location = (self.file.parent / ARTIFACTS).as_uri() if self.file else None
        kind = {"mlflow.experimentKind": "custom_model_development"}  # else the UI opens on GenAI
        try:
            return self.client.create_experiment(name, location, kind)
        except Exception:  # on a server, another process may have just created it
            if found := self.client.get_experiment_by_name(name):
                return found.experiment_id
            raise

    def find_run(self, experiment: str, uid: str) -> Any:
        """The MLflow run with a run folder's or a sweep's uid, even if deleted; else None."""
        query = f"tags.`{UID}` = '{int(uid, 16):032x}'"
        found = self.client.search_runs([experiment], query, entities.ViewType.ALL)
        return found[-1] if found else None

    def deleted_uids(self, experiment: str) -> set[str]:
        """The uids of the runs that the user has deleted in MLflow."""
        runs = self.client.search_runs([experiment], "", entities.ViewType.DELETED_ONLY, MOST_RUNS)
        return {run.data.tags.get(UID) for run in runs}

    def runs_by_folder(self, experiment: str) -> dict[str, Any]:
        """An experiment's runs by the folder that each was last synced from. It is read once."""
        if experiment not in self.listings:
            runs = self.client.search_runs([experiment], "", entities.ViewType.ALL, MOST_RUNS)
            self.listings[experiment] = {run.data.tags.get("exp_dir"): run for run in runs[::-1]}
        return self.listings[experiment]

    def create_run(self, experiment: str, uid: str, name: str, start_time: float) -> Any:
        """Create a run. `start_time` is in seconds since the epoch, and cannot change later."""
        return self.client.create_run(experiment, int(start_time * 1000), {UID: uid}, name)


def _relocate_artifacts(file: Path) -> None:
    """Point a moved or copied SQLite store at the artifact folder beside it.

    The store holds absolute artifact paths, and MLflow's client has no call to change them.
    """
    if not file.exists() or not file.stat().st_size:
        return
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
                continue  # the store was moved without its artifacts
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
