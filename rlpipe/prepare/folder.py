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
    find_linked,
    find_parent,
    names_model_file,
    replace_copy,
    swap_copy,
)
from rlpipe.prepare.model_cache import built_model
from rlpipe.prepare.repair import intact_model, repair_model, repair_records
from rlpipe.prepare.resolve import resolve, resolve_changes
from rlpipe.prepare.resume import has_begun, plan_resumption
from rlpipe.robots.description import Description
from rlpipe.runs import checkpoints, recovery
from rlpipe.runs.files import set_aside, write_text
from rlpipe.runs.folder import Origin, RunFolder
from rlpipe.runs.provenance.starts import record_start
from rlpipe.scene import store
from rlpipe.scene.terrain.geoms import change_terrain


@dataclass(frozen=True)
class Plan:
    """A fully resolved config, with the folder of its built model."""

    config: Config
    model: Path
    remarks: list[str]
    changes: str  # the report of changes to the model, which is also among the remarks


@contextmanager
def planned(
    config: Config, run: RunFolder | None = None, typed: Collection[str] = (), trains: bool = True
) -> Iterator[Plan]:
    """Build the model and resolve the config. The model is in a temporary folder.

    If the robot is the same as `run`'s, that run's stored model is used, even if its source files
    have changed. A key in `typed` that names one of those files forces a new build. `trains` is
    as for `resolve`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        run = None if names_model_file(config, typed) else run or _debugged_run(config)
        config = with_inferred(config, run.config()) if run else config
        description = _make_model(config, run, model)
        config, remarks = resolve(config, description, model, trains)
        lines = "".join(f"\n  {change}" for change in description.changes)
        changes = lines and f"Changes to the model of {config.robot.name}:{lines}"
        remarks = description.clips + remarks
        yield Plan(config, model, [changes, *remarks] if changes else remarks, changes)


def _debugged_run(config: Config) -> RunFolder | None:
    """The run whose policy a debug profile trains a small copy of, if any."""
    if config.debug.num_envs and config.init_from and RunFolder(config.init_from).holds_run():
        return RunFolder(config.init_from)
    return None


def _make_model(config: Config, run: RunFolder | None, folder: Path) -> Description:
    """Write the model into `folder`: a copy of `run`'s if the robot is the same, else a new one."""
    if not run or any(under(key, ROBOT) for key in differences(run.config(), config)):
        return _built_as_stated(config, folder)
    with intact_model(run, config.accept_changes) as model:
        if config.terrain != run.config().terrain:
            return change_terrain(model, config.terrain, folder)
        return store.load_description(shutil.copytree(model, folder))


def _built_as_stated(config: Config, folder: Path) -> Description:
    """Build the model for a config that may hold inferred values.

    Those are stored rounded, so the model is first built by inferring them again. The stored values
    are used only if the result differs from them.
    """
    description = built_model(without_inferred(config), folder)
    names = [key.removeprefix("robot.") for key in config.inferred]
    if all(description.inferred.get(name) == getattr(config.robot, name) for name in names):
        return description
    shutil.rmtree(folder)
    return built_model(config, folder)


def prepare(config: Config, folder: RunFolder) -> Config | None:
    """Create the run or ready its next start, and return the config to train with.

    Returns None if the run has nothing left to do. The caller must hold the folder's lock.
    """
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
    """Redirect a debug profile that shrinks the run to a subfolder, if the real run has begun."""
    if not (config.debug.num_envs and has_begun(folder)) or folder.config().debug.num_envs:
        return config, folder
    frozen = folder.config()
    changes = {
        "num_envs": None,
        "total_steps": None,
        "init_from": str(folder.path) if checkpoints.steps_in(folder.checkpoints) else None,
        "tracking.enabled": False,
    }
    if config.checkpoint.load == frozen.checkpoint.load:  # the stored value was for init_from
        changes["checkpoint.load"] = "latest"
    place = folder.path / "debug" / time.strftime("%Y%m%d-%H%M%S")
    aside = RunFolder(place, Origin(folder.origin.config_files))
    print(f"This debug profile shrinks the run, so it trains a copy of the policy in {aside.path}.")
    return updated(inherit_sizes(config, frozen), changes), aside


def _require_quick_test(plan: Plan) -> None:
    """Refuse a robot that has failed its quick test, unless `guards.check_robot` is off."""
    faults = [fault for fault in store.load_description(plan.model).trial.values() if fault]
    if faults and plan.config.guards.check_robot:
        raise UserError(
            "\n  ".join(["Not starting: the robot fails its quick test.", *faults])
            + "\n`rlpipe check`, with the same arguments, shows what was inferred. To train it "
            "anyway, add guards.check_robot=false."
        )


def _create(plan: Plan, folder: RunFolder) -> None:
    """Write a new run's config, model and linked checkpoints into its folder."""
    _require_quick_test(plan)
    config = plan.config
    parent, lineage = find_parent(config, folder.origin)
    linked = find_linked(config.links, folder.origin, config.checkpoint.load)
    folder.adopt()
    if folder.holds_run():
        for file in recovery.damage(folder).keys() - {folder.status_file}:
            if file.exists():
                folder.say(f"{file.name} is damaged. It is kept as {set_aside(file).name}.")
    folder.launch_file.unlink(missing_ok=True)
    folder.config_file.unlink(missing_ok=True)
    replace_copy(folder.model, plan.model)
    replace_copy(folder.parent, parent)
    for name, copy in folder.linked.items():
        replace_copy(copy, linked.get(name))
    folder.update_status(lineage=lineage, state="interrupted", restarts=0, started=False)
    write_text(folder.config_file, to_yaml(config))
    for remark in plan.remarks:
        folder.log(remark)
        _print_once(remark)


@cache
def _print_once(remark: str) -> None:
    """Print each distinct remark once, since a sweep's trials mostly share their model."""
    print(remark, flush=True)


def _continue(asked: Config, folder: RunFolder) -> Config | None:
    """Repair a run that has begun and apply accepted changes. Returns None if it has finished."""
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
        saved = max(checkpoints.steps_in(folder.checkpoints), default=0)  # not `step`, after a kill
        folder.say(f"Accepted changes, from step {saved:,} on:{resumption.changes}")
    if config.device != frozen.device:
        folder.say(
            f"This run began with device={frozen.device}, and continues with {config.device}."
        )
    repair_model(folder, config.accept_changes)
    replace_copy(folder.next_model, None)
    if any(under(key, MODEL) for key in changed):
        with planned(config, folder) as plan:
            _require_quick_test(plan)
            replace_copy(folder.next_model, plan.model)
            folder.say("\n".join(plan.remarks))
    links = {n: it for n, it in config.links.items() if it.key in changed or n not in frozen.links}
    for name, source in find_linked(links, Origin(), config.checkpoint.load).items():
        swap_copy(folder, folder.linked[name], source)
    config, remarks = with_engine(config, folder.active_model)
    if resumption.changes:
        config, about_symmetry = resolve_changes(config, frozen, folder)
        remarks += about_symmetry
    for remark in resumption.remarks + remarks:
        folder.say(remark)
    return config


def _relabel(folder: RunFolder, config: Config) -> None:
    """Store changed labels at once, even if the run has nothing left to train."""
    labels, kept = labels_of(config), labels_of(folder.config())
    if changed := [key for key in labels if (labels[key] or None) != (kept[key] or None)]:
        folder.mark_current_format()
        write_text(folder.launch_file, to_yaml(updated(folder.launch_config(), labels)))
        write_text(folder.config_file, to_yaml(updated(folder.config(), labels)))
        folder.say(f"Changed the {', '.join(changed)} of {folder.path.name}.")
