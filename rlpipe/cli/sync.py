"""`rlpipe sync`: fill MLflow from run folders."""

from rlpipe.cli.request import Request
from rlpipe.config.compose import compose
from rlpipe.errors import RunFailed
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.mirror import Mirror
from rlpipe.runs.tracking import store_uri, without_password


def run(request: Request) -> int:
    _, runs = request.runs()
    typed = (
        compose(request.overrides, request.sources).tracking
        if request.names("tracking.uri")
        else None
    )
    stores: dict[str, list[RunFolder]] = {}
    for folder in runs:
        stores.setdefault(store_uri(typed or folder.launch_config().tracking, folder), []).append(
            folder
        )
    for uri, folders in stores.items():
        sync(uri, folders)
    return 0


def sync(uri: str, folders: list[RunFolder]) -> None:
    mirror = Mirror(uri)
    for folder in folders:
        try:
            with mirror.turn():
                mirror.sync(folder)
        except Exception as error:  # each of MLflow's back ends fails in its own way
            cause = f"MLflow at {uri} did not take {folder.path.name}: {str(error).splitlines()[0]}"
            raise RunFailed(
                f"{without_password(cause)}\nCheck tracking.uri, and sync again."
            ) from None
    print(f"{without_password(uri)} is up to date with {len(folders)} run(s).")
