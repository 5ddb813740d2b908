"""Which servers may be sent the user's credentials. Nothing here imports MLflow.

MLflow's client sends its credentials to any server, and a run folder from elsewhere can name any
server. So a URI from a run folder is used with credentials only if the user has given that URI
before, with the same credentials. A digest of each such pair is kept in the user's cache.
"""

import contextlib
import hashlib
import os
import re
from pathlib import Path

from rlpipe.config.concealment import carrier_prefix, is_named_uri
from rlpipe.errors import UserError
from rlpipe.system.caches import cache_root
from rlpipe.system.secrets import REFERENCE, masked, reveal

WEB_CREDENTIALS = (
    *("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"),
    *("MLFLOW_TRACKING_AUTH", "MLFLOW_TRACKING_AWS_SIGV4", "MLFLOW_TRACKING_CLIENT_CERT_PATH"),
    "~/.mlflow/credentials",
)
DATABASE_CREDENTIALS = ("PGPASSWORD", "PGPASSFILE", "~/.pgpass", "MYSQL_PWD")


class UntrustedServer(UserError):
    """A run's server is not contacted, because the user has not named it."""


def usable_uri(stored: str) -> str:
    """Resolve the secrets in a stored `tracking.uri`.

    Raises UntrustedServer if a secret is missing, or if credentials would go to a server that only
    the run folder names.
    """
    own = os.environ.get("MLFLOW_TRACKING_URI", "")
    if _server(stored) and _server(stored) == _server(own) and not is_named_uri(stored):
        return own
    if any(name not in os.environ for name in REFERENCE.findall(stored)):
        raise UntrustedServer(f"the run folder has only {masked(stored, uri=True)} of its URI")
    uri = reveal(stored, "tracking.uri")
    if uri == own or not _server(uri):
        return uri
    credentials = held_credentials(uri)
    variables = [n for n in REFERENCE.findall(stored) if not n.startswith(carrier_prefix(stored))]
    if not credentials and not variables:
        return uri
    digest = hashlib.sha256(repr((uri, credentials)).encode()).hexdigest()
    record = cache_root() / "servers" / digest
    if is_named_uri(stored):
        with contextlib.suppress(OSError):  # then the next command has to name it again
            record.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            record.touch()
    elif not record.exists():
        raise UntrustedServer(
            f"only the run folder names {masked(stored, uri=True)}, so it is not sent your "
            f"{', '.join([*credentials, *variables])}"
        )
    return uri


def held_credentials(uri: str) -> dict[str, str]:
    """The credentials that a client would send to `uri`, by the variable or file of each."""
    found = {}
    for source in WEB_CREDENTIALS if uri.lower().startswith("http") else DATABASE_CREDENTIALS:
        found[source] = os.environ.get(source, "")
        if source.startswith("~"):
            with contextlib.suppress(OSError):
                found[source] = Path(os.path.expanduser(source)).read_text(errors="replace")
    return {source: value for source, value in found.items() if value}


def _server(uri: str) -> str | None:
    """A URI without its user and query. None unless it leads to a server."""
    found = re.fullmatch(r"(?!file:|sqlite:)([\w+.-]+://)(?:.*@)?([^?]*?)/?(\?.*)?", uri, re.DOTALL)
    return found[1] + found[2] if found else None
