"""Choosing what a command's overrides are applied to: the defaults, or a stored run's config."""

import logging
from dataclasses import replace

from rlpipe.config.changes import differences
from rlpipe.config.compose import composition
from rlpipe.config.inheritance import LABELS, for_child, for_repeat, labels_of
from rlpipe.config.overrides import key_of, value_of
from rlpipe.config.schema import Config
from rlpipe.config.sources import DEFAULT_SOURCES, Sources
from rlpipe.config.validate import read_config, updated, validate
from rlpipe.errors import UserError
from rlpipe.runs import checkpoints, recovery
from rlpipe.runs.folder import Origin, RunFolder
from rlpipe.runs.provenance import starts

log = logging.getLogger(__name__)


def training_config(
    overrides: list[str], sources: Sources, resumes: bool = True
) -> tuple[Config, Origin]:
    """The config of one trial, and its origin.

    The overrides go on top of the first of these that applies: the run in `--config-dir`; the YAML
    files, if a task, robot or top-level file is named; the run in `exp_dir`; the run in
    `init_from`.
    """
    keys = set(map(key_of, overrides))
    describes = bool(keys & {"task", "robot"})
    repeats = sources.name in ("config", "config.yaml") or not (sources.name or describes)
    if repeats and sources.folder and RunFolder(sources.folder).holds_run():
        return _repeat(RunFolder(sources.folder), overrides)
    if describes or sources.top_file:
        return _composed(overrides, sources)
    exp_dir, init_from = (last_value(overrides, key) for key in ("exp_dir", "init_from"))
    if resumes and exp_dir and RunFolder(exp_dir).holds_run():
        own = RunFolder(exp_dir)
        frozen = own.config().model_copy(update={"launcher": own.launcher()})
        return _composed(overrides, sources, frozen)
    if init_from:
        parent, run = _parent(init_from)
        config, origin = _composed(overrides, sources, for_child(parent))
        return _with_debug_sizes(config, overrides), replace(origin, run=run)
    return _composed(overrides, sources)


def _composed(
    overrides: list[str], sources: Sources, frozen: Config | None = None
) -> tuple[Config, Origin]:
    made = composition(overrides, sources, frozen)
    typed = frozenset(map(key_of, overrides))
    return made.config, Origin(made.files, typed=typed, given=made.given)


def last_value(overrides: list[str], key: str) -> str | None:
    """The last value that the overrides give a key, as text, or None."""
    given = [value_of(line) for line in overrides if key_of(line) == key]
    return None if not given or given[-1] is None else str(given[-1])


def with_kept_labels(config: Config, folder: RunFolder, overrides: list[str]) -> Config:
    """The config with the run's stored name, notes and tags, unless the command gives others."""
    if not folder.holds_run() or recovery.why_unreadable(folder):
        return config
    typed, kept = {key_of(line).partition(".")[0] for line in overrides}, labels_of(folder.config())
    unset = [key for key in LABELS if key not in typed and not getattr(config, key)]
    return updated(config, {key: kept[key] for key in unset})


def _parent(source: str) -> tuple[Config, RunFolder | None]:
    """The config of a run or checkpoint folder, and the run that holds it, if any."""
    folder = RunFolder(source)
    if folder.holds_run():
        return folder.config(), folder
    config = validate(checkpoints.find(source, "latest", quiet=True).notes["config"])
    around = [run for run in map(RunFolder, folder.path.parents[:3]) if run.holds_run()]
    return config, next((run for run in around if not recovery.why_unreadable(run)), None)


def overrides_for_run(overrides: list[str], run: RunFolder) -> list[str]:
    """The overrides without the run's own `task=` and `robot=`. Another task is refused."""
    task, robot = run.config().task.name, run.config().robot.name
    lines = [line for line in overrides if line not in (f"task={task}", f"robot={robot}")]
    if any(key_of(line) == "task" for line in lines):
        raise UserError(f"{run.path} is a run of task={task}. Leave task= out.")
    return lines


def _repeat(run: RunFolder, overrides: list[str]) -> tuple[Config, Origin]:
    """The config and origin for repeating `run` with the given overrides."""
    original = run.config()
    lines = overrides_for_run(overrides, run)
    if original.device == "cpu":
        lines.insert(0, "device=cpu")
    config, origin = _composed(lines, DEFAULT_SOURCES, for_repeat(original))
    return _with_debug_sizes(config, overrides), replace(origin, run=run, repeats=True)


def _with_debug_sizes(config: Config, overrides: list[str]) -> Config:
    """Clear the sizes inherited from another run, if a debug profile sets its own."""
    sizes = {"num_envs", "total_steps"} - set(map(key_of, overrides))
    return updated(config, dict.fromkeys(sizes)) if config.debug.num_envs else config


def check_repeat(config: Config, run: RunFolder) -> None:
    """Refuse to repeat a run whose code has changed, and warn if the repeat may differ from it."""
    last = starts.last_begun(run)
    edited, upgraded = starts.changed_code(last, config)
    if last and edited and not config.accept_changes:
        raise UserError(
            f"This would not repeat {run.path}: the code of {', '.join(edited)} has changed. Put "
            f"back the code in {last.path / 'code'}, or add accept_changes=true."
        )
    causes = [f"the code of {term} has changed" for term in edited + upgraded]
    for start in starts.list_starts(run):
        if last and start.has_begun and _trained_differently(start, last, run.config()):
            causes.append(f"it trained with another config or code at first ({start.path})")
            break
    for cause in causes:
        log.warning(f"Warning: the new run may differ from {run.path}: {cause}.")


def _trained_differently(start: starts.Start, last: starts.Start, config: Config) -> bool:
    """Whether a start had another config than `config`, or other code than the `last` start."""
    try:
        changed = set(differences(read_config(start.path / "config.yaml"), config))
    except UserError:
        return False
    harmless = set() if config.learning.follows_budget() else {"total_steps"}
    return bool(changed - harmless) or start.record["terms"] != last.record["terms"]
