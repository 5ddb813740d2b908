"""An export's README.md: what someone who is handed the folder needs to know."""

import inspect
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rlpipe.config.overrides import as_typed
from rlpipe.export.play import player_for
from rlpipe.runs.evaluations import final_evaluation
from rlpipe.runs.files import read_json, write_text
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.provenance.starts import list_starts
from rlpipe.runs.verdict import brief_verdict, score_lines
from rlpipe.tracking.sinks import markdown


def write_readme(export: Path, run: RunFolder | None) -> None:
    """Describe the export in a folder. The scores and commands are those of its `run`."""
    info = read_json(export / "policy.json")
    task = info.get("task") or (run and (run.config().task.env or run.config().task.name))
    parts = [f"# A policy{f' for {markdown.code(task)}' if task else ''}, at step {info['step']:,}"]
    if "terms" in info:
        parts += _how_to_play(info)
    parts += ["## Inputs", _inputs(info), "## Outputs", _outputs(info)]
    if "joints" in info:
        parts += ["## Gains", *_gains(info)]
    if run:
        parts += ["## Scores", _scores(run, info["step"]), "## Training", *_commands(run)]
    write_text(export / "README.md", "\n\n".join(parts) + "\n")


def _how_to_play(info: dict[str, Any]) -> list[str]:
    return [
        "```sh\npip install numpy mujoco onnxruntime\n"
        "python play.py             # a window, with keys to steer (on macOS: mjpython play.py)\n"
        "python play.py --headless  # a score\n```",
        f"`play.py` is the whole control loop. It calls `policy.onnx` every {info['control_dt']:g} "
        "s, and simulates `scene.xml`. `policy.json` lists the inputs and gains for programs.",
    ]


def _inputs(info: dict[str, Any]) -> str:
    rows = [(f"`{name}`", size, _meaning(name, info)) for name, size in info["inputs"].items()]
    table = _table(["Input", "Size", "Meaning"], rows)
    return f"Each is a float32 array of shape (1, size), in SI units.\n\n{table}"


def _meaning(name: str, info: dict[str, Any]) -> str:
    """An input's description: the first line of the docstring of its method in play.py."""
    if name == "carry":
        return "Zeros at the first step, and then the previous output `next_carry`."
    if not (term := info.get("terms", {}).get(name)):
        return "The environment's observation."
    method = getattr(player_for(info), term.rpartition(".")[2], None)
    if not (method and term.startswith("rlpipe.")):
        return f"From {markdown.code(term)}, which you must add to play.py."
    summary = (inspect.getdoc(method) or "").partition("\n")[0]
    return f"{summary} {_command_layout(info)}" if name == "command" else summary


def _command_layout(info: dict[str, Any]) -> str:
    parts = []
    for name, size in info["commands"].items():
        ranges = info["command_ranges"][name]
        spans = [f"{element} {low:g} to {high:g}" for element, (low, high) in ranges.items()]
        parts.append(f"`{name}` ({', '.join(spans) if len(spans) == size else f'{size} numbers'})")
    return f"In order: {'; '.join(parts)}."


def _outputs(info: dict[str, Any]) -> str:
    names = ", ".join(map(markdown.code, info.get("actions", [])))
    rows = [("`action`", f"The policy's action{f': {names}' if names else ''}.")]
    if "actuators" in info:
        rows.append(("`ctrl`", "What to write to `mjData.ctrl`: for a servo, its target."))
    if "carry" in info["inputs"]:
        rows.append(("`next_carry`", "The next call's `carry`."))
    return _table(["Output", "Meaning"], rows)


def _gains(info: dict[str, Any]) -> list[str]:
    columns = [info[key] for key in ("default_pose", "kp", "kd", "torque_limits")]
    rows = [
        (markdown.code(joint), *("-" if value is None else f"{value:.4g}" for value in values))
        for joint, *values in zip(info["joints"], *columns, strict=True)
    ]
    low, high = (1e3 * seconds for seconds in info["latency"])
    delay = f"after {low:g} to {high:g} ms" if high else "at once"
    return [
        _table(["Joint", "Default pose", "kp", "kd", "Torque limit"], rows),
        "A servo's torque is kp * (target - position) - kd * speed. In training, a target reached "
        f"the motors {delay}.",
    ]


def _scores(run: RunFolder, step: int) -> str:
    record = final_evaluation(run)
    if not record or record["step"] != step:
        return "The run has no final evaluation of this step."
    verdict = [f"Verdict: {found}"] if (found := brief_verdict(record)) else []
    return markdown.block("\n".join([*score_lines(record), *verdict]))


def _commands(run: RunFolder) -> list[str]:
    typed = [start.record.get("command") for start in list_starts(run) if start.has_begun]
    lines = dict.fromkeys(
        f"rlpipe {shlex.join(map(as_typed, words))}".strip() for words in typed if words is not None
    )
    repeat = markdown.block("rlpipe --config-dir RUN --config-name config exp_dir=NEW")
    trained = ["It was trained by:", markdown.block("\n".join(lines))] if lines else []
    return [*trained, "To repeat the run from the `config.yaml` in its folder RUN:", repeat]


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [headers, ["---"] * len(headers), *rows]
    cells = ([str(cell).replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)
