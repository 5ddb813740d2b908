"""Making a folder ready for the worker: a new run, or the next start of an existing one."""

import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rlpipe.config.changes import MODEL, ROBOT, differences, under
from rlpipe.config.inheritance import labels_of, with_inferred, without_inferred
from rlpipe.config.schema import Config
from rlpipe.config.sizing import inherit_sizes
from rlpipe.config.validate import to_yaml, updated
from rlpipe.errors import UserError
from rlpipe.prepare.engine import with_engine
from rlpipe.prepare.linked_files import (
    exchange,
    find_parent,
    find_rival,
    find_teacher,
    replace_copy,
    types_model_file,
)
from rlpipe.prepare.model_cache import built_model
from rlpipe.prepare.repair import repair_model, repair_records, sound_model
from rlpipe.prepare.resolve import resolve, resolve_changes
from rlpipe.prepare.resume import has_begun, plan_resumption
from rlpipe.robots.description import Description
from rlpipe.runs import checkpoints, recovery
from rlpipe.runs.files import set_aside, write_text
from rlpipe.runs.folder import Origin, RunFolder
from rlpipe.runs.provenance.starts import record_start
from rlpipe.scene import store
from rlpipe.scene.terrain import change_terrain


@dataclass(frozen=True)
class Plan:
    """A config with nothing left open, and its model."""

    config: Config
    model: Path
    remarks: list[str]
    changes: str  # to the model; the remarks include them


@contextmanager
def planned(
    config: Config, run: RunFolder | None = None, typed: Collection[str] = ()
) -> Iterator[Plan]:
    """The model is built in a temporary folder, so that a fault leaves nothing behind.

    While the robot is that of `run`, it is taken from there, whatever has become of its source,
    unless the `typed` keys name one of its files.
    """
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        run = None if types_model_file(config, typed) else run or _debugged_run(config)
        config = with_inferred(config, run.config()) if run else config
        description = _make_model(config, run, model)
        config, remarks = resolve(config, description, model)
        lines = "".join(f"\n  {change}" for change in description.changes)
        changes = lines and f"Changes to the model of {config.robot.name}:{lines}"
        yield Plan(config, model, [changes] * bool(changes) + description.clips + remarks, changes)


def _debugged_run(config: Config) -> RunFolder | None:
    """The run that a debug profile works on a shrunken copy of."""
    if config.debug.num_envs and config.init_from and RunFolder(config.init_from).holds_run():
        return RunFolder(config.init_from)
    return None


def _make_model(config: Config, run: RunFolder | None, folder: Path) -> Description:
    if not run or any(under(key, ROBOT) for key in differences(run.config(), config)):
        return _built_as_stated(config, folder)
    with sound_model(run, config.accept_changes) as model:
        if config.terrain != run.config().terrain:
            return change_terrain(model, config.terrain, folder)
        return store.load_description(shutil.copytree(model, folder))


def _built_as_stated(config: Config, folder: Path) -> Description:
    """Inferred values are stated rounded, so they are inferred again unless they then differ."""
    description = built_model(without_inferred(config), folder)
    names = [key.removeprefix("robot.") for key in config.inferred]
    if all(description.inferred.get(name) == getattr(config.robot, name) for name in names):
        return description
    shutil.rmtree(folder)
    return built_model(config, folder)


def prepare(config: Config, folder: RunFolder) -> Config | None:
    """Call this with the folder locked. Gives None for a run that has nothing left to do."""
    config = updated(config, {"exp_dir": str(folder.path)})
    if has_begun(folder):
        ready = _continue(config, folder)
    else:
        with planned(config, folder.origin.run, folder.origin.typed) as plan:
            _create(plan, folder)
        ready = plan.config
    if ready:
        folder.mark_current_format()
        write_text(folder.launch_file, to_yaml(ready))
        record_start(folder, ready, folder.origin.config_files)
        folder.reserve_file.write_bytes(bytes(2**17))
    return ready


def debug_folder(config: Config, folder: RunFolder) -> tuple[Config, RunFolder]:
    """A profile that shrinks the run must not touch a real one: it gets a run of its own."""
    if not (config.debug.num_envs and has_begun(folder)) or folder.config().debug.num_envs:
        return config, folder
    frozen = folder.config()
    changes = {
        "num_envs": None,
        "total_steps": None,
        "init_from": str(folder.path) if checkpoints.steps_in(folder.checkpoints) else None,
        "tracking.enabled": False,
    }
    if config.checkpoint.load == frozen.checkpoint.load:  # that was about the run's own parent
        changes["checkpoint.load"] = "latest"
    place = folder.path / "debug" / time.strftime("%Y%m%d-%H%M%S")
    aside = RunFolder(place, Origin(folder.origin.config_files))
    print(f"This profile shrinks the run, so it works on a copy of the policy, in {aside.path}.")
    return updated(inherit_sizes(config, frozen), changes), aside


def _require_sound_robot(plan: Plan) -> None:
    faults = [fault for fault in store.load_description(plan.model).trial.values() if fault]
    if faults and plan.config.guards.check_robot:
        raise UserError(
            "\n  ".join(["Not starting: the robot fails its quick test.", *faults])
            + "\n`rlpipe check`, with the same arguments, shows what was inferred. To train it all "
            "the same, add guards.check_robot=false."
        )


def _create(plan: Plan, folder: RunFolder) -> None:
    _require_sound_robot(plan)
    config = plan.config
    parent, lineage = find_parent(config, folder.origin)
    rival, teacher = find_rival(config, folder.origin), find_teacher(config, folder.origin)
    folder.adopt()
    if folder.holds_run():
        for file in recovery.damage(folder).keys() - {folder.status_file}:
            if file.exists():
                folder.say(f"{file.name} is damaged. It is kept as {set_aside(file).name}.")
    folder.launch_file.unlink(missing_ok=True)
    folder.config_file.unlink(missing_ok=True)
    replace_copy(folder.model, plan.model)
    replace_copy(folder.parent, parent)
    replace_copy(folder.opponent, rival)
    replace_copy(folder.teacher, teacher)
    folder.update_status(lineage=lineage, state="interrupted", restarts=0, started=False)
    write_text(folder.config_file, to_yaml(config))
    for remark in plan.remarks:
        folder.log(remark)
        _print_once(remark)


@cache
def _print_once(remark: str) -> None:
    """A sweep's trials mostly share their model."""
    print(remark, flush=True)


def _continue(asked: Config, folder: RunFolder) -> Config | None:
    resumption = plan_resumption(asked, folder)
    frozen, config, changed = resumption.frozen, resumption.config, resumption.changed_keys
    repair_records(folder)
    folder.adopt()
    step = folder.status()["step"]
    if frozen != folder.config():
        folder.say(f"The edited config is kept as {set_aside(folder.config_file, 'edited').name}.")
        folder.mark_current_format()
        write_text(folder.config_file, to_yaml(frozen))
    _relabel(folder, config)
    if resumption.finished:
        folder.say(
            f"{folder.path} has finished, at step {step:,}: nothing to do. "
            "A larger total_steps extends it."
        )
        return None
    if resumption.changes:
        saved = max(checkpoints.steps_in(folder.checkpoints), default=0)  # a killed run got further
        folder.say(f"Accepted changes, from step {saved:,} on:{resumption.changes}")
    if config.device != frozen.device:
        folder.say(f"This run began with device={frozen.device}, and goes on with {config.device}.")
    repair_model(folder, config.accept_changes)
    replace_copy(folder.next_model, None)
    if any(under(key, MODEL) for key in changed):
        with planned(config, folder) as plan:
            _require_sound_robot(plan)
            replace_copy(folder.next_model, plan.model)
            folder.say("\n".join(plan.remarks))
    if any(under(key, ["task.opponent.kind", "task.opponent.run"]) for key in changed):
        exchange(folder, folder.opponent, find_rival(config, Origin()))
    if "algorithm.teacher" in changed:
        exchange(folder, folder.teacher, find_teacher(config, Origin()))
    config, remarks = with_engine(config, folder.active_model)
    if resumption.changes:
        config, about_symmetry = resolve_changes(config, frozen, folder)
        remarks += about_symmetry
    for remark in resumption.remarks + remarks:
        folder.say(remark)
    return config


def _relabel(folder: RunFolder, config: Config) -> None:
    """Labels are the run's at once, even if it has nothing left to do."""
    labels, kept = labels_of(config), labels_of(folder.config())
    if changed := [key for key in labels if (labels[key] or None) != (kept[key] or None)]:
        folder.mark_current_format()
        write_text(folder.launch_file, to_yaml(updated(folder.launch_config(), labels)))
        write_text(folder.config_file, to_yaml(updated(folder.config(), labels)))
        folder.say(f"Changed the {', '.join(changed)} of {folder.path.name}.")
