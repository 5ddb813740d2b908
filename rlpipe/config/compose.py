"""Hydra's composition, with its errors turned into advice."""

import contextlib
import os
import re
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from hydra.errors import HydraException, MissingConfigException
from omegaconf.errors import OmegaConfBaseException

from rlpipe.config.changes import under
from rlpipe.config.concealment import note_named_uri
from rlpipe.config.inheritance import inherit
from rlpipe.config.limits import require_within_limits
from rlpipe.config.migrate import migrate_config
from rlpipe.config.overrides import ENTITY_PATH, GRAMMARS, key_of, parse_override, value_of
from rlpipe.config.repository import Merged, merge
from rlpipe.config.schema import Config
from rlpipe.config.sources import CONF, DEFAULT_SOURCES, GROUPS, Sources, read_top_file
from rlpipe.config.validate import flatten, validate
from rlpipe.config.yaml_files import count_values, read_yaml
from rlpipe.errors import UserError, suggest

# Mappings whose keys users choose: setting a new key there needs no leading plus.
OPEN_KEYS = re.compile(
    r"robot\.(default_pose|kp|kd|armature|action_scale|packages|effort_limit|joint_range)\b"
    r"|task\.observations\.\w+\.\w+\.(noise|history|delay|mirror|gate|gate_speed)$"
    r"|(task\.(scene|actions|contacts|scores)|ppo\.losses|network\.emphasis|launcher\.sbatch)\b"
    r"|schedules\."
    r"|search\.(sampler|pruner)_args\b"
)
PRESETS = {"unitree_g1": "g1", "unitree_go1": "go1"}  # in conf/robot/, by Menagerie's name
TOP_TAGS = "tags_of_top_config"
ONLY_A_CHOICE = "default_realism"  # see conf/config.yaml
RECIPE = "recipe"
SEARCH_PATH = "hydra.searchpath"
FAULTS = (HydraException, OmegaConfBaseException, ValueError, TypeError, RecursionError)


@dataclass(frozen=True)
class Composition:
    """A config, and what of it came from the user."""

    config: Config
    given: frozenset[str]  # the dotted keys that were typed, or set in the user's files
    files: dict[str, Path]  # the user's YAML files that went into it, by their paths in conf/


def compose(
    overrides: list[str], sources: Sources = DEFAULT_SOURCES, frozen: Config | None = None
) -> Config:
    """The config that the overrides make of the defaults, or of a run's frozen config."""
    return composition(overrides, sources, frozen).config


def composition(
    overrides: list[str], sources: Sources = DEFAULT_SOURCES, frozen: Config | None = None
) -> Composition:
    """As `compose`, with the user's keys and files."""
    top, top_file = None, None if frozen else sources.top_file
    if frozen:
        values, overrides = inherit(frozen, overrides)
        top = _over_settings(values)
    elif top_file:
        top = read_top_file(top_file)
        if "defaults" not in top:  # either a whole config, as --cfg prints it, or a few keys
            whole = all(isinstance(top.get(key), dict) for key in ("task", "robot", "physics"))
            few = {"defaults": ["config", "_self_"], **top}
            top = _over_settings(migrate_config(top)) if whole else few
    if top and "tags" in top:
        top[TOP_TAGS] = top.pop("tags")
    folders = sources.folders + _search_path(top, overrides)
    overrides = _without_shapes(overrides) + [ln for ln in overrides if key_of(ln) != SEARCH_PATH]
    tags = [line for line in overrides if key_of(line).partition(".")[0] == "tags"]
    overrides = [
        ln for typed in overrides if typed not in tags for ln in _spell_out(typed, sources)
    ]
    try:
        merged = _merged(folders, top, overrides)
        config = validate(_with_tags(_without_strays(merged.values, overrides), tags))
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        advice = suggest(choice, sources.options(group))
        raise UserError(f"{group or 'config'}={choice}: no such choice. {advice}") from None
    except FAULTS as error:
        raise UserError(_explain(error, folders, top, overrides)) from None
    count_values(config.to_dict())  # what a run stores, it must be able to read
    require_within_limits(config, frozen)
    inherited = frozen and frozen.tracking.uri == config.tracking.uri
    if not inherited or "tracking.uri" in map(key_of, overrides):
        note_named_uri(config.tracking.uri)
    files = (top_file, *merged.files) if top_file else merged.files
    return Composition(config, merged.given, _by_name(files, folders))


def _by_name(files: tuple[Path, ...], folders: list[Path]) -> dict[str, Path]:
    """The files that lie in one of the folders, by their paths below the first such folder."""
    return {
        str(file.relative_to(inside[0])): file
        for file in (Path(os.path.normpath(file)) for file in files)
        if (inside := [folder for folder in folders if file.is_relative_to(folder)])
    }


def _search_path(top: dict[str, Any] | None, overrides: list[str]) -> list[Path]:
    """The further folders that `hydra.searchpath` names, as an override or in the top file."""
    typed = [value_of(line) for line in overrides if key_of(line) == SEARCH_PATH]
    places = typed[-1] if typed else flatten(top or {}).get(SEARCH_PATH, [])
    if not (isinstance(places, list) and all(isinstance(place, str) for place in places)):
        raise UserError(f"{SEARCH_PATH} is a list, such as [file://FOLDER,pkg://MODULE].")
    folders = []
    for place in places:
        name = place.removeprefix("pkg://")
        try:
            found = place if name == place else resources.files(name.replace("/", "."))
        except (ImportError, TypeError, ValueError) as error:
            raise UserError(f"{SEARCH_PATH}: {place} does not import: {error}") from None
        folders.append(Path(str(found).removeprefix("file://")))
    return folders


def _over_settings(values: dict[str, Any]) -> dict[str, Any]:
    """A top config that holds all the groups' values itself."""
    usual = {"launcher": "local", "search": "grid"}
    choices = {"debug": "none"} | {group: usual[group] for group in usual.keys() - values.keys()}
    groups = [group for group in GROUPS if group != RECIPE]  # a task brings its own
    defaults = ["settings", "_self_", *({group: choices.get(group)} for group in groups)]
    return {"defaults": defaults, **values}


def _merged(folders: list[Path], top: dict[str, Any] | None, overrides: list[str]) -> Merged:
    with GRAMMARS:
        parsed = list(map(parse_override, overrides))
        try:
            merged = merge(folders, top, parsed)
        except HydraException as error:
            if not str(error).startswith(f"Could not override '{RECIPE}'"):
                raise
            merged = merge(folders, top, [o for o in parsed if o.key_or_group != RECIPE])
            _require_recipe(merged.values, [o.value() for o in parsed if o.key_or_group == RECIPE])
    merged.values.pop(ONLY_A_CHOICE, None)
    return merged


def _require_recipe(values: dict[str, Any], typed: list[Any]) -> None:
    """Where there is no recipe to choose, only the one in force may be named."""
    flat = flatten(values)
    own, task = flat.get("recipe.name"), flat.get("task.name")
    if own and typed[-1] != own:
        raise UserError(
            f"recipe={typed[-1]}: the stored config has the values of recipe={own}. To compose "
            "another, name the task and the robot too."
        )
    if not own and typed[-1] != "fast":
        raise UserError(
            f"recipe={typed[-1]} is for walking. task={task} has one recipe, in its own file, so "
            "leave it out."
        )


def _without_strays(values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """A preset delays the encoders' terms of any task. A typed key must name a term that exists."""
    preset = read_yaml(CONF / "realism/hardware.yaml")[1]["task"]["observations"]
    with contextlib.suppress(KeyError, TypeError, AttributeError):  # the schema names such faults
        terms = values["task"]["observations"]["actor"]
        for name, setting in preset["actor"].items():
            typed = any(
                under(key_of(line), [f"task.observations.actor.{name}"]) for line in overrides
            )
            if terms.get(name) == setting and not typed:
                del terms[name]
    return values


def _with_tags(values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """Tags are a list or a mapping, and Hydra cannot put one in place of the other."""
    if TOP_TAGS in values:
        values["tags"] = values.pop(TOP_TAGS)
    for line in overrides:
        name, value = key_of(line).partition(".")[2], None if line[0] == "~" else value_of(line)
        if name:
            known = values["tags"]
            known = dict(known) if isinstance(known, dict) else dict.fromkeys(known, "")
            value = {key: v for key, v in (known | {name: value}).items() if v is not None}
        values["tags"] = value if isinstance(value, dict | list) else [value] * (value is not None)
    if isinstance(values["tags"], dict):
        tags = values["tags"].items()
        values["tags"] = {k: str(v).lower() if isinstance(v, bool) else v for k, v in tags}
    return values


def _without_shapes(overrides: list[str]) -> list[str]:
    """A file that is typed for an entity takes the place of the shape that the task gave it."""
    files = [line for line in overrides if ENTITY_PATH.fullmatch(key_of(line)) and "=" in line]
    entities = [key_of(line).removesuffix("path") for line in files if value_of(line)]
    blank = ("shape=null", "size=[]", "mass=null", "rgba=null")
    return [entity + setting for entity in entities for setting in blank]


def _spell_out(override: str, sources: Sources) -> list[str]:
    key, _, value = override.partition("=")
    if OPEN_KEYS.match(key):
        return [f"++{override}"]
    if key == "robot" and value not in sources.options("robot"):
        import mujoco_menagerie

        names = mujoco_menagerie.names()
        matches = [name for name in names if value == name or name.endswith(f"_{value}")]
        if len(matches) != 1:
            advice = suggest(value, matches or [*sources.options("robot"), *names])
            raise UserError(
                f"robot={value}: no such robot. {advice} "
                "For a file of your own, write robot=custom robot.path=FILE."
            )
        if preset := PRESETS.get(matches[0]):
            return [f"robot={preset}"]
        return ["robot=custom", f"robot.name={matches[0]}", f"robot.menagerie={matches[0]}"]
    return [override]


def _explain(
    error: Exception, folders: list[Path], top: dict[str, Any] | None, overrides: list[str]
) -> str:
    unknown = re.match(r"Could not override '([^']+)'", str(error))
    if not unknown:
        cause = f"\n{error.__cause__}" if error.__cause__ else ""
        return f"The config does not compose: {error}{cause}"
    key = unknown[1]
    choices = [line for line in overrides if key_of(line) in GROUPS]
    try:
        known = list(flatten(_merged(folders, top, choices).values))
    except FAULTS:
        return f"The config does not compose: {error}"
    return f"{key}: no such key. {suggest(key, [*known, *GROUPS])} To add a key, write +{key}=..."
