"""Making a folder ready for the worker: a new run, or the next start of an existing one."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from rlpipe.config.cautions import cautions
from rlpipe.config.changes import MODEL, ROBOT, differences, under
from rlpipe.config.schema import Config
from rlpipe.config.sizing import accelerator_plugins, inherit_sizes, sized, visible_gpus
from rlpipe.config.validate import to_yaml, updated
from rlpipe.errors import UserError
from rlpipe.launch.engine import with_engine
from rlpipe.robots import store
from rlpipe.robots.build import build_model
from rlpipe.robots.defaults import fitted
from rlpipe.robots.description import Description
from rlpipe.robots.terrain import change_terrain
from rlpipe.runs import checkpoints
from rlpipe.runs.files import write_text
from rlpipe.runs.folder import RunFolder


@dataclass(frozen=True)
class Plan:
    """A config with nothing left open, and its model."""

    config: Config
    model: Path
    remarks: list[str]


@contextmanager
def planned(config: Config, run: RunFolder | None = None) -> Iterator[Plan]:
    """The model is built in a temporary folder, so that a fault leaves nothing behind.

    While the robot is that of `run`, it is taken from there, whatever has become of its source.
    """
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        description = _make_model(config, run or _debugged_run(config), model)
        config, remarks = fitted(config, description)
        config, about_engine = with_engine(config, model)
        remarks += about_engine + cautions(config)
        if description.changes:
            lines = "".join(f"\n  {change}" for change in description.changes)
            remarks.insert(0, f"Changes to the model of {config.robot.name}:{lines}")
        yield Plan(config, model, remarks)


def _debugged_run(config: Config) -> RunFolder | None:
    """The run that a debug profile works on a shrunken copy of."""
    if config.debug.num_envs and config.init_from and RunFolder(config.init_from).holds_run():
        return RunFolder(config.init_from)
    return None


def _make_model(config: Config, run: RunFolder | None, folder: Path) -> Description:
    if not run or any(under(key, ROBOT) for key in differences(run.config(), config)):
        return build_model(config, folder)
    if config.terrain != run.config().terrain:
        return change_terrain(run.model, config.terrain, folder)
    return store.load_description(shutil.copytree(run.model, folder))


def has_begun(folder: RunFolder) -> bool:
    """Until then there is nothing to lose, and the folder takes any config."""
    trained = folder.metrics_file.exists() and folder.metrics_file.stat().st_size > 0
    return folder.holds_run() and (trained or bool(checkpoints.steps_in(folder.checkpoints)))


def prepare(config: Config, folder: RunFolder) -> Config | None:
    """Call this with the folder locked. Gives None for a run that has nothing left to do."""
    config = updated(config, {"exp_dir": str(folder.path)})
    if has_begun(folder):
        ready = _continue(config, folder)
    else:
        with planned(config) as plan:
            _create(plan, folder)
        ready = plan.config
    if ready:
        write_text(folder.launch_file, to_yaml(ready))
        folder.reserve_file.write_bytes(bytes(2**17))
    return ready


def describe(config: Config) -> str:
    network = config.network
    text = (
        f"{config.task.name} with {config.robot.name} on the {config.device.upper()}: "
        f"physics={config.physics.engine}, num_envs={config.worlds}, total_steps={config.steps:,}, "
        f"{network.actor.target.rpartition('.')[2]} {network.actor_layers}, seed={config.seed}"
    )
    if config.device == "cpu" and visible_gpus() and not accelerator_plugins():
        text += (
            "\nThere is a GPU here, but JAX cannot use it: install the extras `cuda` and `warp`."
        )
    return text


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
    aside = RunFolder(folder.path / "debug" / time.strftime("%Y%m%d-%H%M%S"))
    print(f"This profile shrinks the run, so it works on a copy of the policy, in {aside.path}.")
    return updated(inherit_sizes(config, frozen), changes), aside


def _create(plan: Plan, folder: RunFolder) -> None:
    config = plan.config
    parent = (
        checkpoints.find(config.init_from, config.checkpoint.load) if config.init_from else None
    )
    rival = _find_rival(config)
    folder.adopt()
    folder.config_file.unlink(missing_ok=True)
    _replace(folder.model, plan.model)
    _replace(folder.parent, parent.path if parent else None)
    _replace(folder.opponent, rival)
    lineage = {}
    if parent:
        lineage = {"path": str(parent.path.resolve()), "step": parent.step}
        runs = [run for run in map(RunFolder, parent.path.resolve().parents[:3]) if run.is_ours()]
        lineage |= {key: run.status()[key] for run in runs[:1] for key in ("uid", "mlflow_run_id")}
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
    frozen, status = folder.config(), folder.status()
    if frozen.debug.num_envs and not (asked.debug.num_envs or asked.num_envs):
        raise UserError(
            f"{folder.path} holds a trial run that a debug profile shrank to {frozen.worlds} "
            "worlds. For the real run, name another exp_dir or delete this one."
        )
    config = sized(inherit_sizes(asked, frozen))
    if len({Path(c.robot.path or "").expanduser().resolve() for c in (config, frozen)}) == 1:
        config = updated(config, {"robot.path": frozen.robot.path})  # however it is spelt
    changed = differences(frozen, config)
    finished = status["state"] == "finished" and config.steps <= status["step"]
    if config.steps > frozen.steps or finished:
        changed.pop("total_steps", None)
    lines = "".join(f"\n  {key}: {old} -> {new}" for key, (old, new) in changed.items())
    if changed and not config.accept_changes:
        raise UserError(
            f"{folder.path} holds a run with another config:{lines}\n"
            f"To resume it as it was: rlpipe {folder.resumption}\n"
            "To go on with these changes, add accept_changes=true. For a new run, name another "
            "exp_dir; init_from starts it from this one's policy."
        )
    folder.adopt()
    if finished:
        folder.say(
            f"{folder.path} has finished, at step {status['step']:,}: nothing to do. "
            "A larger total_steps extends it."
        )
        return None
    if changed:
        folder.say(f"Accepted changes, from step {status['step']:,} on:{lines}")
    if config.device != frozen.device:
        folder.say(f"This run began with device={frozen.device}, and goes on with {config.device}.")
    if not folder.model.exists() and folder.next_model.exists():  # killed between the two
        folder.next_model.rename(folder.model)
    _replace(folder.next_model, None)
    if any(under(key, MODEL) for key in changed):
        with planned(config, folder) as plan:
            _replace(folder.next_model, plan.model)
            folder.say("\n".join(plan.remarks))
    if any(under(key, ["task.opponent"]) for key in changed) and (rival := _find_rival(config)):
        _replace(folder.opponent, rival)
    config, remarks = with_engine(config, folder.active_model)
    for remark in remarks:
        folder.say(remark)
    return config


def _find_rival(config: Config) -> Path | None:
    opponent = config.task.opponent
    if opponent and opponent.kind == "run" and opponent.run:
        return checkpoints.find(opponent.run, config.checkpoint.load).path
    return None


def _replace(target: Path, source: Path | None) -> None:
    shutil.rmtree(target, ignore_errors=True)
    if source:
        shutil.copytree(source, target)
