"""An export that lasts only while it is tested."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rlpipe.env.protocol import TrainingEnv
from rlpipe.errors import RunFailed, UserError
from rlpipe.evaluate.policies import Policy
from rlpipe.export.bundle import export


@contextlib.contextmanager
def scratch_export(env: TrainingEnv, policy: Policy, model: Path) -> Iterator[Path | None]:
    """Export to a temporary folder, in silence. Gives None if the policy cannot be exported."""
    with tempfile.TemporaryDirectory(prefix="rlpipe-export-") as scratch:
        folder = Path(scratch, "export")
        with (
            contextlib.suppress(UserError, RunFailed, OSError),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            export(env, policy, 0, model, folder)
        yield folder if folder.exists() else None
