"""Composing a config with Hydra, and rewriting Hydra's errors as advice."""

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
    r"|robot\.(damping|frictionloss|randomization)\b"
    r"|task\.observations\.\w+\.\w+\.(noise|history|delay|mirror|gate|gate_speed)$"
    r"|(task\.(scene|actions|contacts|cameras|scores)|ppo\.losses|network\.(emphasis|encoder)|launcher\.sbatch)\b"
    r"|schedules\."
    r"|search\.(sampler|pruner)_args\b"
)
PRESETS = {"unitree_g1": "g1", "unitree_go1": "go1"}  # in conf/robot/, by Menagerie's name
TOP_TAGS = "tags_of_top_config"
DEFAULT_REALISM = "default_realism"  # see conf/config.yaml
RECIPE = "recipe"
SEARCH_PATH = "hydra.searchpath"
COMPOSE_ERRORS = (HydraException, OmegaConfBaseException, ValueError, TypeError, RecursionError)


@dataclass(frozen=True)
class Composition:
    """A composed config, with the keys and files that the user contributed to it."""

    config: Config
    given: frozenset[str]  # the dotted keys that were typed, or set in the user's files
    files: dict[str, Path]  # the user's YAML files that went into it, by their paths in conf/


def compose(
    overrides: list[str], sources: Sources = DEFAULT_SOURCES, frozen: Config | None = None
) -> Config:
    """Apply the overrides to the defaults, or to a run's stored config `frozen`."""
    return composition(overrides, sources, frozen).config


def composition(
    overrides: list[str], sources: Sources = DEFAULT_SOURCES, frozen: Config | None = None
) -> Composition:
    """Like `compose`, but also return the keys and files that came from the user."""
    top, top_file = None, None if frozen else sources.top_file
    if frozen:
        values, overrides = inherit(frozen, overrides)
        top = _as_top_config(values)
    elif top_file:
        top = read_top_file(top_file)
        if "defaults" not in top:  # either a whole config, as --cfg prints it, or a few keys
            whole = all(isinstance(top.get(key), dict) for key in ("task", "robot", "physics"))
            extending = {"defaults": ["config", "_self_"], **top}
            top = _as_top_config(migrate_config(top)) if whole else extending
    if top and "tags" in top:
        top[TOP_TAGS] = top.pop("tags")
    folders = sources.folders + _search_path(top, overrides)
    overrides = _shape_resets(overrides) + [ln for ln in overrides if key_of(ln) != SEARCH_PATH]
    tags = [line for line in overrides if key_of(line).partition(".")[0] == "tags"]
    overrides = [
        ln for typed in overrides if typed not in tags for ln in _expand_shorthand(typed, sources)
    ]
    try:
        merged = _merged(folders, top, overrides)
        config = validate(_with_tags(_without_unused_delays(merged.values, overrides), tags))
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        advice = suggest(choice, sources.options(group))
        raise UserError(f"{group or 'config'}={choice}: no such choice. {advice}") from None
    except COMPOSE_ERRORS as error:
        raise UserError(_explain(error, folders, top, overrides)) from None
    count_values(config.to_dict())  # the stored config must stay within the limits for reading
    require_within_limits(config, frozen)
    inherited = frozen and frozen.tracking.uri == config.tracking.uri
    if not inherited or "tracking.uri" in map(key_of, overrides):
        note_named_uri(config.tracking.uri)
    files = (top_file, *merged.files) if top_file else merged.files
    return Composition(config, merged.given, _by_name(files, folders))


def _by_name(files: tuple[Path, ...], folders: list[Path]) -> dict[str, Path]:
    """The files inside `folders`, keyed by their paths relative to the first that holds them."""
    return {
        str(file.relative_to(inside[0])): file
        for file in (Path(os.path.normpath(file)) for file in files)
        if (inside := [folder for folder in folders if file.is_relative_to(folder)])
    }


def _search_path(top: dict[str, Any] | None, overrides: list[str]) -> list[Path]:
    """The extra folders that `hydra.searchpath` names, in an override or the top-level file."""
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


def _as_top_config(values: dict[str, Any]) -> dict[str, Any]:
    """Make `values`, which already hold every group's keys, into a top-level config."""
    fallback = {"launcher": "local", "search": "grid"}
    choices = {"debug": "none"} | {group: fallback[group] for group in fallback.keys() - values}
    groups = [group for group in GROUPS if group != RECIPE]  # the task picks the recipe
    defaults = ["settings", "_self_", *({group: choices.get(group)} for group in groups)]
    return {"defaults": defaults, **values}


def _merged(folders: list[Path], top: dict[str, Any] | None, overrides: list[str]) -> Merged:
    """Merge files and overrides. `recipe=` is accepted even if the config has no such group."""
    with GRAMMARS:
        parsed = list(map(parse_override, overrides))
        try:
            merged = merge(folders, top, parsed)
        except HydraException as error:
            if not str(error).startswith(f"Could not override '{RECIPE}'"):
                raise
            merged = merge(folders, top, [o for o in parsed if o.key_or_group != RECIPE])
            _require_recipe(merged.values, [o.value() for o in parsed if o.key_or_group == RECIPE])
    merged.values.pop(DEFAULT_REALISM, None)
    return merged


def _require_recipe(values: dict[str, Any], typed: list[Any]) -> None:
    """Raise if `recipe=` asks for another recipe than the one that the config is fixed to."""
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


def _without_unused_delays(values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """Drop the observation delays that realism=hardware sets for terms that the task lacks.

    A term that the user has typed is kept, so that the schema reports it.
    """
    preset = read_yaml(CONF / "realism/hardware.yaml")[1]["task"]["observations"]
    with contextlib.suppress(KeyError, TypeError, AttributeError):  # the schema reports these
        terms = values["task"]["observations"]["actor"]
        for name, setting in preset["actor"].items():
            typed = any(
                under(key_of(line), [f"task.observations.actor.{name}"]) for line in overrides
            )
            if terms.get(name) == setting and not typed:
                del terms[name]
    return values


def _with_tags(values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """Apply the overrides of `tags` by hand, as Hydra cannot replace a list with a mapping."""
    if TOP_TAGS in values:
        values["tags"] = values.pop(TOP_TAGS)
    for line in overrides:
        name, value = key_of(line).partition(".")[2], None if line[0] == "~" else value_of(line)
        if name:
            known = values["tags"]
            known = dict(known) if isinstance(known, dict) else dict.fromkeys(known, "")
            value = {key: v for key, v in (known | {name: value}).items() if v is not None}
        if value is None:
            value = []
        values["tags"] = value if isinstance(value, dict | list) else [value]
    if isinstance(values["tags"], dict):
        tags = values["tags"].items()
        values["tags"] = {k: str(v).lower() if isinstance(v, bool) else v for k, v in tags}
    return values


def _shape_resets(overrides: list[str]) -> list[str]:
    """Overrides that clear the primitive shape of each entity whose `path` was typed."""
    files = [line for line in overrides if ENTITY_PATH.fullmatch(key_of(line)) and "=" in line]
    entities = [key_of(line).removesuffix("path") for line in files if value_of(line)]
    blank = ("shape=null", "size=[]", "mass=null", "rgba=null")
    return [entity + setting for entity in entities for setting in blank]


def _expand_shorthand(override: str, sources: Sources) -> list[str]:
    """Expand shorthand: add `++` to a key in `OPEN_KEYS`, and look up Menagerie's robot names."""
    key, _, value = override.partition("=")
    value = value.strip("'\"")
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
    """The message for a failed composition, with a suggestion if a key is unknown."""
    unknown = re.match(r"Could not override '([^']+)'", str(error))
    if not unknown:
        cause = f"\n{error.__cause__}" if error.__cause__ else ""
        return f"The config does not compose: {error}{cause}"
    key = unknown[1]
    choices = [line for line in overrides if key_of(line) in GROUPS]
    try:
        known = list(flatten(_merged(folders, top, choices).values))
    except COMPOSE_ERRORS:
        return f"The config does not compose: {error}"
    return f"{key}: no such key. {suggest(key, [*known, *GROUPS])} To add a key, write +{key}=..."
