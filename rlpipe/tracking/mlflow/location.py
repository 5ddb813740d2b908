"""Where a run's MLflow store is. Nothing here imports MLflow.

A store is named by a server's or database's URI, or by the absolute path of an SQLite file.
"""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from rlpipe.errors import UserError
from rlpipe.runs.folder import RunFolder
from rlpipe.tracking.mlflow.access import usable_uri

SQLITE = "sqlite:///"
DEFAULT = Path("outputs/mlflow.db")
ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # Retry after 0, 2, 4 and 8 s. With MLflow's defaults, a server that is down blocks a call
    # for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "4",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "15",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def store_uri(configured: str | None, folder: RunFolder | None = None) -> str:
    """The store to use: `configured`, MLFLOW_TRACKING_URI, the run's last one, or the default.

    The result may hold secrets. Raises UntrustedServer for a server that the user has not named.
    """
    uri = usable_uri(configured) if configured else os.environ.get("MLFLOW_TRACKING_URI")
    if not uri:
        return str(((folder and _earlier_store(folder)) or DEFAULT).resolve())
    if uri.startswith(SQLITE):
        return _from_sqlite_uri(uri)
    if uri.startswith("file:"):
        return _from_path(unquote(urlsplit(uri).path))
    if re.match(r"[A-Za-z][\w+.-]*://|arn:|databricks(-uc)?$", uri):
        return uri
    if re.fullmatch(r"[\w.-]+:\d+/?", uri):
        raise UserError(f"tracking.uri={uri} looks like a server. Write http://{uri} for that.")
    return _from_path(uri)


def sqlite_file(uri: str) -> Path | None:
    """The SQLite file of a result of `store_uri`, or None for a server or another database."""
    if uri.startswith(SQLITE):
        return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).resolve()
    return Path(uri) if uri.startswith("/") else None


def store_note(file: Path | None, folder: RunFolder) -> dict[str, str | None]:
    """The keys of status.json that locate a run's store, even after the project has moved."""
    return {
        "mlflow_store": str(file) if file else None,
        "mlflow_store_relative": os.path.relpath(file, folder.path) if file else None,
    }


def is_writable(file: Path) -> bool:
    """Whether SQLite can write to a file, and create its journal in the same folder."""
    folder = next(parent for parent in file.parents if os.path.exists(parent))
    return os.access(folder, os.W_OK) and (not os.path.exists(file) or os.access(file, os.W_OK))


def _earlier_store(folder: RunFolder) -> Path | None:
    status = folder.status()
    if not isinstance(store := status.get("mlflow_store"), str):
        return None
    relative = status.get("mlflow_store_relative") or os.path.relpath(store, status["path"])
    # A store that was moved or copied with the run is preferred to the one at the old path.
    candidates = (folder.path / str(relative), Path(store))
    return next((file for file in candidates if os.path.isfile(file)), None)


def _from_path(text: str) -> str:
    path = Path(text).expanduser().resolve()
    is_file = os.path.isfile(path) or path.suffix in (".db", ".sqlite", ".sqlite3")
    return str(path if is_file and not os.path.isdir(path) else path / DEFAULT.name)


def _from_sqlite_uri(uri: str) -> str:
    """The path in an `sqlite:///` URI. As in any URI, `%20` is a space and `%25` a percent sign."""
    if re.search(r"\?\w+=", uri):  # SQLAlchemy reads the options
        return uri
    encoded = uri.removeprefix(SQLITE)
    path = Path(unquote(encoded)).expanduser().resolve()
    if unquote(encoded) != encoded and not path.parent.is_dir():
        raise UserError(
            f"tracking.uri={uri} means the folder {path.parent}, which does not exist. Create it, "
            f"or if % is part of the name, give the plain path: tracking.uri={encoded}"
        )
    return str(path)
