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
    # With MLflow's own retries, one call to a server that is down blocks for four minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
}


def store_uri(configured: str | None, folder: RunFolder | None = None) -> str:
    """The config's, else the environment's, else the file the run used before, else the default.

    The result may hold secrets. Raises Withheld for a server that the user has yet to name.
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
    """The file of a store that `store_uri` named, unless it is a server."""
    if uri.startswith(SQLITE):
        return Path(unquote(uri.removeprefix(SQLITE).partition("?")[0])).resolve()
    return Path(uri) if uri.startswith("/") else None


def store_note(file: Path | None, folder: RunFolder) -> dict[str, str | None]:
    """What status.json keeps, to find the store again even after both have moved."""
    return {
        "mlflow_store": str(file) if file else None,
        "mlflow_store_relative": os.path.relpath(file, folder.path) if file else None,
    }


def is_writable(file: Path) -> bool:
    """SQLite needs to write to the file, and beside it."""
    folder = next(parent for parent in file.parents if os.path.exists(parent))
    return os.access(folder, os.W_OK) and (not os.path.exists(file) or os.access(file, os.W_OK))


def _earlier_store(folder: RunFolder) -> Path | None:
    status = folder.status()
    if not isinstance(store := status.get("mlflow_store"), str):
        return None
    relative = status.get("mlflow_store_relative") or os.path.relpath(store, status["path"])
    # The store that came along with the run goes before the one at the old place.
    candidates = (folder.path / str(relative), Path(store))
    return next((file for file in candidates if os.path.isfile(file)), None)


def _from_path(text: str) -> str:
    path = Path(text).expanduser().resolve()
    is_file = os.path.isfile(path) or path.suffix in (".db", ".sqlite", ".sqlite3")
    return str(path if is_file and not os.path.isdir(path) else path / DEFAULT.name)


def _from_sqlite_uri(uri: str) -> str:
    """A `%20` is a space only where that leads to a folder, and the path as it stands does not."""
    if re.search(r"\?\w+=", uri):  # options, which are SQLAlchemy's to read
        return uri
    literal = Path(uri.removeprefix(SQLITE)).expanduser()
    decoded = Path(unquote(str(literal)))
    found = (
        path
        for probe in (lambda path: path, lambda path: path.parent)
        for path in (literal, decoded)
        if os.path.exists(probe(path))
    )
    return str(next(found, literal).resolve())
