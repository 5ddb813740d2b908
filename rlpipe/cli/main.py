"""`rlpipe [COMMAND] key=value ...`"""

import importlib
import sys

from rlpipe.errors import UserError, suggest
from rlpipe.launch.entry import run_and_exit
from rlpipe.launch.standby import start_standby

COMMANDS = {
    "train": "train, or resume when exp_dir holds a run (the default)",
    "eval": "score a checkpoint, on any engine; eval.sweep=[...] finds where it breaks",
    "play": "video or viewer; agent=policy|zero|random|clip",
    "export": "write policy.onnx, policy.json and scene.xml",
    "check": "examine robot, task and memory need without training",
    "identify": "fit the motors to a robot's log; without one, write the targets to record",
    "replay": "run a NaN incident's iteration again and find the line that caused it",
    "status": "state of a run, a sweep, or all runs under outputs/",
    "compare": "results across seeds, as table, CSV and plot",
    "sync": "fill the trackers from run folders",
    "ui": "open the MLflow UI on loopback",
    "doctor": "report devices, versions, renderers and Slurm, with fixes",
}
NO_LOCAL_RUN = {"-m", "--multirun", "-c", "--cfg", "-h", "--help", "launcher=slurm"}


def split_command(arguments: list[str]) -> tuple[str, list[str]]:
    """Split the command line into the command's name and its arguments."""
    if not arguments or "=" in arguments[0] or arguments[0].startswith(("-", "~")):
        return "train", arguments
    if arguments[0] not in COMMANDS:
        raise UserError(f"There is no command '{arguments[0]}'. {suggest(arguments[0], COMMANDS)}")
    return arguments[0], arguments[1:]


def run(arguments: list[str]) -> int:
    """Run one command, and return its exit status."""
    command, arguments = split_command(arguments)
    from rlpipe.cli.help import shown_config, usage
    from rlpipe.prepare.request import parse
    from rlpipe.system.console import log_to_console

    log_to_console()
    request = parse(arguments)
    if request.help:
        print(usage(COMMANDS, request.sources))
        return 0
    if request.multirun and command not in ("train", "status", "compare", "sync"):
        raise UserError(f"-m sweeps over training runs; `{command}` takes one run.")
    request.warn_of_hidden_files()
    if request.show:
        print(shown_config(request))
        return 0
    return importlib.import_module(f"rlpipe.cli.{command}").run(request)


def main() -> None:
    """The `rlpipe` command."""

    def command() -> int:
        if split_command(sys.argv[1:])[0] == "train" and NO_LOCAL_RUN.isdisjoint(sys.argv):
            start_standby()
        return run(sys.argv[1:])

    run_and_exit(command)
