"""`rlpipe ui`: the MLflow UI, on loopback."""

import os
import shlex
from pathlib import Path

from rlpipe.cli.sync import typed_tracking
from rlpipe.config.compose import compose
from rlpipe.launch.state import reports_to_sync
from rlpipe.prepare.request import Request
from rlpipe.runs.folder import find_all_runs
from rlpipe.system.secrets import masked
from rlpipe.tracking.mlflow import location
from rlpipe.tracking.mlflow.ui import plan_stores, serve_ui


def run(request: Request) -> int:
    """Sync the runs below exp_dir, and serve their store until Ctrl-C."""
    config, typed = compose(request.overrides, request.sources), typed_tracking(request)
    place = Path(config.exp_dir or "outputs").expanduser()
    folders = find_all_runs(place)
    stores = plan_stores(reports_to_sync(folders), typed)
    uri = location.store_uri(config.tracking.uri)
    if stores and uri not in stores and (config.exp_dir or not _exists(uri)):
        uri = next(iter(stores))
    plan = stores.pop(uri, {config.tracking.experiment: []})
    for other in (masked(store, uri=True) for store in stores):
        print(f"Other runs are in {other}: rlpipe ui {shlex.quote(f'tracking.uri={other}')}")
    if any((folder.path / "tensorboard").is_dir() for folder in folders):
        print(f"For TensorBoard: tensorboard --logdir {shlex.quote(str(place))}")
    if uri.startswith("http"):
        print(f"These runs are on a server, which has its own UI: {masked(uri, uri=True)}")
        return 0
    return serve_ui(uri, plan, config.ui.port)


def _exists(uri: str) -> bool:
    file = location.sqlite_file(uri)
    return file is None or os.path.exists(file)
