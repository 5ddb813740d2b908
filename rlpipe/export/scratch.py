"""A temporary export, for running a task's tests."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlpipe.env.training_env import TrainingEnv
from rlpipe.errors import RunFailed, UserError
from rlpipe.evaluate.policies import Policy
from rlpipe.export.bundle import write_export


@contextlib.contextmanager
def scratch_export(env: TrainingEnv, policy: Policy, model: Path) -> Iterator[Path | None]:
    """Export to a temporary folder, without messages. Yields None if the export fails."""
    with tempfile.TemporaryDirectory(prefix="rlpipe-export-") as scratch:
        folder, written = Path(scratch, "export"), None
        with contextlib.suppress(UserError, RunFailed, OSError):
            written = write_export(env, policy, 0, model, folder, motors=None)
        yield folder if written else None
