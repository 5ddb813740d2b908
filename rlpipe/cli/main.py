"""`rlpipe [COMMAND] key=value ...`"""

import errno
import importlib
import sys

from rlpipe.config.secrets import masked
from rlpipe.errors import RunFailed, UserError, suggest
from rlpipe.headless import set_gl_aside
from rlpipe.launch.standby import start_standby
from rlpipe.pipes import survive_closed_pipes
from rlpipe.platforms import require_posix

COMMANDS = {
    "train": "train, or resume when exp_dir holds a run (the default)",
    "eval": "score a checkpoint, on any engine; eval.sweep=[...] finds where it breaks",
    "play": "video or viewer; agent=policy|zero|random",
    "export": "write policy.onnx, policy.json and scene.xml",
    "check": "examine robot, task and memory need without training",
    "replay": "run a NaN incident's iteration again and find the line that caused it",
    "status": "state of a run, a sweep, or all runs under outputs/",
    "compare": "results across seeds, as table, CSV and plot",
    "sync": "fill the trackers from run folders",
    "ui": "open the MLflow UI on loopback",
    "doctor": "report devices, versions, renderers and Slurm, with fixes",
}
NO_LOCAL_RUN = {"-m", "--multirun", "--cfg", "-h", "--help", "launcher=slurm"}
ACCESS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EISDIR, errno.ENOTDIR, errno.EEXIST)


def split_command(arguments: list[str]) -> tuple[str, list[str]]:
    """The command's name, and its own arguments."""
    if not arguments or "=" in arguments[0] or arguments[0].startswith(("-", "~")):
        return "train", arguments
    if arguments[0] not in COMMANDS:
        raise UserError(f"There is no command '{arguments[0]}'. {suggest(arguments[0], COMMANDS)}")
    return arguments[0], arguments[1:]


def run(arguments: list[str]) -> int:
    """Run one command, and give its exit status."""
    command, arguments = split_command(arguments)
    from rlpipe.cli.request import parse, usage

    request = parse(arguments)
    if request.help:
        print(usage(COMMANDS, request.sources))
        return 0
    if request.multirun and command not in ("train", "status", "compare", "sync"):
        raise UserError(f"-m sweeps over training runs; `{command}` takes one run.")
    request.warn_of_hidden_files()
    if request.show:
        print(request.shown_config())
        return 0
    return importlib.import_module(f"rlpipe.cli.{command}").run(request)


def main() -> None:
    """The `rlpipe` command: runs it, and turns a known error into a message and a status."""
    set_gl_aside()
    survive_closed_pipes()
    try:
        require_posix()
        if split_command(sys.argv[1:])[0] == "train" and NO_LOCAL_RUN.isdisjoint(sys.argv):
            start_standby()
        status = run(sys.argv[1:])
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
    from rlpipe.runs.files import is_disk_full

    if is_disk_full(error):
        print(f"Error: the disk is full ({error}). Make room and run this again.", file=sys.stderr)
        return 1
    if error.errno not in ACCESS or not error.filename:
        raise error
    fix = "Check the path and its permissions, or work on a copy of the folder."
    print(f"Error: cannot use {error.filename}: {error.strerror}. {fix}", file=sys.stderr)
    return UserError.exit_code
