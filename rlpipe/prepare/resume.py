"""Checking whether a run can resume with a command's config. This module never writes."""

import shlex
from dataclasses import dataclass

from rlpipe.config.changes import differences, training_values
from rlpipe.config.inheritance import as_resolved
from rlpipe.config.schema import Config
from rlpipe.config.sizing import sized
from rlpipe.config.validate import updated
from rlpipe.errors import UserError
from rlpipe.prepare.linked_files import resolved_paths
from rlpipe.prepare.repair import model_was_edited
from rlpipe.runs import checkpoints, recovery
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.metrics import dropped_file
from rlpipe.runs.provenance import starts


@dataclass(frozen=True)
class Resumption:
    """The config that a run has trained with, the one it resumes with, and their differences."""

    frozen: Config
    config: Config
    changed_keys: list[str]
    changes: str  # one indented line for each change of the config, the code or the model
    remarks: list[str]
    finished: bool


def has_begun(folder: RunFolder) -> bool:
    """Whether the run has metrics, checkpoints or results. If not, any config may replace it."""
    if not folder.holds_run():
        return False
    logs = (folder.metrics_file, dropped_file(folder.metrics_file))
    trained = any(file.exists() and file.stat().st_size > 0 for file in logs)
    return trained or any(folder.checkpoints.glob("[!.]*")) or _has_results(folder)


def plan_resumption(asked: Config, folder: RunFolder) -> Resumption:
    """Compare the run with the config asked for. Raises UserError if they conflict."""
    frozen, status = recovery.trained_config(folder), folder.status()
    if frozen.debug.num_envs and not (asked.debug.num_envs or asked.num_envs):
        raise UserError(
            f"{folder.path} holds a run that a debug profile shrank to {frozen.worlds} "
            "environments. For the real run, name another exp_dir or delete this one."
        )
    config = sized(as_resolved(_with_stored_spelling(asked, frozen), frozen))
    if config.learning.ties_weights() and not frozen.learning.ties_weights():
        raise UserError(
            f"The networks of {folder.path} are not equivariant, and cannot become so. Set "
            "ppo.equivariant=false, or name another exp_dir."
        )
    changed = differences(frozen, config)
    finished = status["state"] == "finished" and config.steps <= status["step"]
    if config.steps > frozen.steps or finished:
        changed.pop("total_steps", None)
    if not finished:
        _require_checkpoint(folder, frozen)
    lines = [f"{key}: {old} -> {new}" for key, (old, new) in changed.items()]
    start = starts.last_begun(folder)
    edited, upgraded = starts.changed_code(start, config)
    lines += [f"{term}: its code has changed" for term in edited]
    undo_steps = [f"put back the code in {start.path / 'code'}"] if start and edited else []
    if frozen != folder.config():
        undo_steps.append("delete config.yaml, which has been edited")
    if not finished and model_was_edited(folder):
        lines.append("model/: its files have changed")
        undo_steps.append("delete model/, which is then built anew")
    changes = "".join(f"\n  {line}" for line in lines)
    if lines and not config.accept_changes:
        steps = ", then ".join([*undo_steps, "run "]) if undo_steps else ""
        raise UserError(
            f"{folder.path} holds a run with {'another config' if changed else 'other files'}:"
            f"{changes}\nTo resume it as it was: {steps}rlpipe {folder.resumption}\n"
            "To go on with these changes, add accept_changes=true. For a new run, name another "
            "exp_dir; init_from starts it from this one's policy."
        )
    remarks = []
    if upgraded:
        terms = ", ".join(term.partition(" ")[0] for term in upgraded)
        remarks.append(f"Warning: the code of {terms} has changed with rlpipe itself.")
    if start is None and starts.has_damage(folder):
        remarks.append("Warning: starts/ is damaged, so a change of your code would go unnoticed.")
    return Resumption(frozen, config, list(changed), changes, remarks, finished)


def _with_stored_spelling(config: Config, frozen: Config) -> Config:
    """The config with the run's own spelling of each path that names the same file in both."""
    stored = training_values(frozen)
    then, now = resolved_paths(stored), resolved_paths(training_values(config))
    return updated(config, {key: stored[key] for key in then if then[key] == now.get(key)})


def _has_results(folder: RunFolder) -> bool:
    results = (folder.export, folder.eval_file, folder.evaluations)
    return any(path.exists() for path in results) or "final_return" in folder.status()


def _require_checkpoint(folder: RunFolder, frozen: Config) -> None:
    """Raise if no checkpoint is intact, unless the run never saved beyond its first iteration."""
    intact, faults = checkpoints.scan(folder.checkpoints)
    if intact:
        return
    status = folder.status()
    # Format 1 has no saved_step, but a run that stopped cleanly has saved its step.
    clean_stops = ("finished", "interrupted") if status["format"] == 1 else ("finished",)
    stopped_at = status["step"] if status["state"] in clean_stops else 0
    saved = max(stopped_at, status.get("saved_step", 0), *checkpoints.steps_in(folder.checkpoints))
    if saved > frozen.batch_steps or _has_results(folder):
        found = "".join(f"\n  {fault}" for fault in faults.values())
        repeat = shlex.join(["--config-dir", str(folder.path), "--config-name", "config"])
        raise UserError(
            f"{folder.path} has trained to step {max(saved, status['step']):,}, but checkpoints/ "
            f"holds no intact checkpoint to go on from.{found}\nThe run is left as it is. Restore "
            f"checkpoints/ from a copy, or train it again elsewhere: rlpipe {repeat} exp_dir=NEW"
        )
