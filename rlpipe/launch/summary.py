"""What the user reads when a run has finished."""

import shlex
from collections.abc import Mapping
from typing import Any

from rlpipe.config.secrets import masked
from rlpipe.runs.evaluations import final_evaluation
from rlpipe.runs.folder import RunFolder


def scores_line(record: Mapping[str, Any]) -> str:
    """An evaluation's scores in one line, without those that are zero."""
    plain = ("format", "step", "episodes", "return_std", "terminated")
    return ", ".join(
        f"{key} {value:.4g}"
        for key, value in record.items()
        if key not in plain and isinstance(value, float) and (value or key in ("return", "success"))
    )


def summarize(folder: RunFolder) -> str:
    """The final scores, the files, and the commands to try next."""
    record, tracking = final_evaluation(folder) or {}, folder.launch_config().tracking
    step, run = folder.status()["step"], folder.argument
    over = f"Over {record['episodes']} episodes: " if "episodes" in record else ""
    files = {
        "Run": folder.path,
        "Video": folder.videos / f"step_{step}.mp4",
        "Curve": folder.path / "curve.png",
        "Clip": folder.path / "eval_clip.png",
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
            f"\nFinished at step {step:,}.",
            over + scores_line(record),
            *(f"  {name + ':':<11}{path}" for name, path in files.items() if path.exists()),
            "Next:",
            *(f"  rlpipe {command}  # {purpose}" for command, purpose in commands.items()),
        ]
    )
