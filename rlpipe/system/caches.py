"""Where compiled programs, kernels and models are kept."""

import contextlib
import os
import stat
import tempfile
from pathlib import Path

import platformdirs

XLA_CACHE_BYTES = 2 * 10**9


def cache_root() -> Path:
    """RLPIPE_CACHE, or else the user's cache folder, or a temporary one if that is read-only."""
    if chosen := os.environ.get("RLPIPE_CACHE"):
        return Path(chosen)
    usual = platformdirs.user_cache_path("rlpipe")
    with contextlib.suppress(OSError):
        usual.mkdir(parents=True, exist_ok=True)
        if os.access(usual, os.W_OK):
            return usual
    spare = Path(tempfile.gettempdir(), f"rlpipe-{os.getuid()}")
    spare.mkdir(mode=0o700, exist_ok=True)
    found = spare.lstat()  # what a cache holds is run as code, so nobody else may write there
    private = found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700
    return spare if private else Path(tempfile.mkdtemp(prefix="rlpipe-"))


def xla_cache() -> Path:
    """The folder of JAX's compile cache."""
    return cache_root() / "xla"


def model_cache() -> Path:
    """The folder of the built models of named robots."""
    return cache_root() / "models"
