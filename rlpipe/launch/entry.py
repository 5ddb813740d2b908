"""The outermost layer of a command: process set-up, and exit statuses for known errors."""

import errno
import sys
from collections.abc import Callable
from typing import NoReturn

from rlpipe.errors import RunFailed, UserError
from rlpipe.system.headless import set_gl_aside
from rlpipe.system.pipes import survive_closed_pipes
from rlpipe.system.platforms import require_posix
from rlpipe.system.secrets import masked

ACCESS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.EEXIST)


def run_and_exit(command: Callable[[], int]) -> NoReturn:
    """Exit with the command's status. An error with a known cause gets no traceback."""
    set_gl_aside()
    survive_closed_pipes()
    try:
        require_posix()
        status = command()
        sys.stdout.flush()
    except (UserError, RunFailed) as error:
        print(f"Error: {masked(str(error))}", file=sys.stderr)
        status = error.exit_code
    except KeyboardInterrupt:
        status = 130
    except OSError as error:
        status = _explain(error)
    sys.exit(status)


def _explain(error: OSError) -> int:
    """Report a full disk or an unusable path, and return the exit status. Re-raise others."""
    from rlpipe.runs.files import is_disk_full

    if is_disk_full(error):
        print(f"Error: the disk is full ({error}). Make room and run this again.", file=sys.stderr)
        return 1
    if error.errno not in ACCESS or not error.filename:
        raise error
    fix = "Check the path and its permissions, or work on a copy of the folder."
    print(f"Error: cannot use {error.filename}: {error.strerror}. {fix}", file=sys.stderr)
    return UserError.exit_code
