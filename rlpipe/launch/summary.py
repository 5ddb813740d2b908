"""The summary that is printed when a run has finished."""

import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

from rlpipe.runs.evaluations import final_evaluation
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.verdict import FAILED, read_verdict, score_lines
from rlpipe.system.secrets import masked


def verdict_lines(record: Mapping[str, Any]) -> list[str]:
    """The verdict, and each problem with what to try."""
    result, problems = read_verdict(record)
    if not problems:
        return ["Verdict: passed."] if result else []
    heading = "FAILED." if result == FAILED else "it works, but has a weakness."
    return [f"Verdict: {heading}", *(textwrap.indent(str(problem), "  ") for problem in problems)]


def summarize(folder: RunFolder) -> str:
    """The final scores, the files, the commands to try next, and the verdict."""
    record, tracking = final_evaluation(folder) or {}, folder.launch_config().tracking
    step, run = folder.status()["step"], folder.argument
    failed = ", but the policy FAILED" if read_verdict(record)[0] == FAILED else ""
    files = {
        "Run": folder.path,
        "Video": folder.videos / f"step_{step}.mp4",
        "Curve": folder.path / "curve.png",
        "Clip": folder.path / "eval_clip.png",
        "Success": folder.path / "eval_success.png",
        "Episodes": folder.path / "episodes.npz",
        "Export": folder.export,
        "Incidents": folder.incidents,
    }
    commands = {} if folder.config().task.make else {f"play {run}": "watch it"}
    commands[f"{folder.resumption} total_steps={2 * step}"] = "train it further"
    if "mlflow" in tracking.active:
        uri = masked(tracking.uri or "", uri=True)
        store = f" {shlex.quote(f'tracking.uri={uri}')}" if uri else ""
        commands[f"ui{store}"] = "open MLflow"
    return "\n".join(
        [
            f"\nFinished at step {step:,}{failed}.",
            *score_lines(record),
            *(f"  {name + ':':<11}{path}" for name, path in files.items() if path.exists()),
            "Next:",
            *(f"  rlpipe {command}  # {purpose}" for command, purpose in commands.items()),
            *verdict_lines(record),
        ]
    )
