"""The check for a supported operating system."""

import sys
from importlib.util import find_spec

from rlpipe.errors import UserError


def require_posix() -> None:
    """Raise UserError on a system without POSIX locks, signals and inherited pipes."""
    if sys.platform == "win32" or not find_spec("fcntl"):
        raise UserError(
            "rlpipe does not run on Windows itself, which lacks POSIX locks and signals. Use "
            "WSL 2: run `wsl --install`, and install rlpipe inside it. "
            "An exported policy needs only onnxruntime, and runs anywhere."
        )
