"""Where the messages of the `rlpipe` logger go: to the terminal, and to a run's train.log."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from rlpipe.system.secrets import masked

LOGGER = logging.getLogger("rlpipe")


def show(text: str, error: bool = False) -> None:
    """Print a line with secrets masked, above any progress bar. Ignores a closed terminal."""
    with contextlib.suppress(OSError):
        stream = sys.stderr if error else sys.stdout
        tqdm.write(masked(text), file=stream)
        stream.flush()


def append_to_log(file: Path, text: str) -> None:
    """Append a timestamped line with secrets masked to a log file. Ignores a full disk."""
    with contextlib.suppress(OSError), file.open("a", encoding="utf-8") as log:
        log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {masked(text)}\n")


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        show(record.getMessage(), error=record.levelno >= logging.WARNING)


class _LogFile(logging.Handler):
    def __init__(self, file: Path) -> None:
        super().__init__()
        self.file = file

    def emit(self, record: logging.LogRecord) -> None:
        append_to_log(self.file, record.getMessage())


_CONSOLE = _Console()


def log_to_console() -> None:
    """Send information to stdout and warnings to stderr. Only rlpipe's own processes call this."""
    LOGGER.addHandler(_CONSOLE)
    LOGGER.setLevel(logging.INFO)
    LOGGER.propagate = False


@contextlib.contextmanager
def log_to_file(file: Path) -> Iterator[None]:
    """Also append the messages to a file, until the block ends."""
    LOGGER.addHandler(handler := _LogFile(file))
    try:
        yield
    finally:
        LOGGER.removeHandler(handler)
