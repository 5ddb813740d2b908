"""The summary that is printed when a run has finished."""

import shlex
import textwrap
from collections.abc import Mapping
from typing import Any

from rlpipe.runs.evaluations import final_evaluation
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.verdict import FAILED, read_verdict, tests_of
from rlpipe.system.secrets import masked


def score_lines(record: Mapping[str, Any]) -> list[str]:
    """Format an evaluation's non-zero scores, and then each test's result.

    A score with the same name as a test's figure is shown as `eval/NAME`, since the two differ.
    """
    plain, tests = ("format", "step", "episodes", "return_std", "terminated"), tests_of(record)
    tested = {key for figures in tests.values() for key in figures}
    scores = ", ".join(
        f"{f'eval/{key}' if key in tested else key} {value:.4g}"
        for key, value in record.items()
        if key not in plain and isinstance(value, float) and (value or key in ("return", "success"))
    )
    over = f"Over {record.get('episodes')} episodes of the training environment: "
    lines = [over + scores if "episodes" in record else scores]
    if tests:
        lines.append("Tests of the export in plain MuJoCo, without noise or randomisation:")
    width = max(map(len, tests), default=0) + 2
    for name, figures in tests.items():
        text = str(figures.get("summary", f"left out: {figures.get('left_out')}"))
        lines.append(f"  {name + ':':<{width}}" + text.replace("\n", "\n  " + " " * width))
    return lines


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
    commands = {
        f"play {run}": "watch it",
        f"{folder.resumption} total_steps={2 * step}": "train it further",
    }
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
