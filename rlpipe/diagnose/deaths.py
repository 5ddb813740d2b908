"""Incidents for a worker that stalled, crashed or ran out of memory. Nothing here imports JAX."""

import re
import sysconfig
from pathlib import Path
from typing import Any

from rlpipe.diagnose.incidents import fenced, file_incident
from rlpipe.diagnose.memory import estimate
from rlpipe.runs.files import read_record
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import read_rows
from rlpipe.scene.scene import open_scene
from rlpipe.system.resources import accelerator_plugins, visible_gpus

LIBRARY_PATHS = (
    *map(sysconfig.get_path, ("stdlib", "purelib")),
    str(Path(__file__).parents[1]),
    "<",
)


def report_hang(folder: RunFolder, phase: str, waited_s: float, state: str) -> None:
    """File the incident for a worker that the watchdog ended. `state` is its OS status."""
    stacks = _stacks(folder)
    place = _innermost_user_frame(stacks)
    summary = f"The worker made no progress in the phase '{phase}' for {waited_s:.0f} s"
    summary += " and was stopped by a signal" if state == "stopped" else ""
    summary += f"; it was in {place}." if place else "."
    machine = _machine(folder)
    file_incident(
        folder,
        "hang",
        _step(folder),
        f"{phase}: {place}" if place else phase,
        summary,
        [
            "If this phase is only slow, raise `watchdog.stall_s`. If none of your own code shows "
            "in the stacks, suspect the accelerator's driver or plug-in, which `doctor` tests.",
            "## Machine",
            "\n".join(f"- {key}: {value}" for key, value in machine.items()),
            "## Stacks of all threads",
            fenced(stacks),
        ],
        f"{folder.argument} debug=eager" if place else "doctor",
        phase=phase,
        process_state=state,
        **machine,
    )


def report_crash(folder: RunFolder, phase: str, cause: str, trace: str | None = None) -> None:
    """File the incident for a worker that raised, with its `trace`, or died."""
    stacks = trace or _stacks(folder)
    place = None if trace else _innermost_user_frame(stacks)
    source = f"{cause} in {phase}" + (f": {place}" if place else "")
    file_incident(
        folder,
        "crash",
        _step(folder),
        source,
        f"The worker died: {source}.",
        ["## Stacks", fenced(stacks)],
        f"{folder.argument} debug=eager" if place or trace else "doctor",
        phase=phase,
        **_machine(folder),
    )


def report_memory(folder: RunFolder, phase: str, cause: str) -> None:
    """File the incident for a worker that ran out of memory, with sizes that would fit."""
    config = folder.launch_config()
    need = estimate(open_scene(folder.active_model, config.environment).model, config.workload)
    file_incident(
        folder,
        "memory",
        _step(folder),
        f"{phase}: {cause}",
        f"Out of memory in the phase '{phase}': {cause}\n{need.advice()}",
        [
            "If the estimate is far below what is available, a term of your own or another process "
            "takes the rest. `debug=memory` shows what each compiled program needs."
        ],
        f"{folder.argument} {' '.join(need.overrides)} accept_changes=true",
        phase=phase,
    )


def _innermost_user_frame(stacks: str) -> str | None:
    """The innermost frame in faulthandler's dump that is neither a library's nor rlpipe's."""
    for file, line, function in re.findall(r'File "(.+)", line (\d+) in (.+)', stacks):
        if not file.startswith(LIBRARY_PATHS):
            return f"{function} ({file}, line {line})"
    return None


def _stacks(folder: RunFolder) -> str:
    text = folder.stacks_file.read_text(errors="replace") if folder.stacks_file.exists() else ""
    return text or "The worker left no stacks."


def _step(folder: RunFolder) -> int:
    return int(max((row["step"] for row in read_rows(folder.metrics_file)), default=0))


def _machine(folder: RunFolder) -> dict[str, Any]:
    about = read_record(folder.provenance_file) or {}
    return {
        "devices": about.get("devices", visible_gpus()),
        "plugins": accelerator_plugins(),
        "versions": about.get("versions"),
    }
