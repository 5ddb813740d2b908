"""Hydra's composition, with its errors turned into advice."""

import contextlib
import re
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlpipe.config.changes import under
from rlpipe.config.composed_files import composed_files
from rlpipe.config.concealment import conceal_composed, note_named_uri
from rlpipe.config.inheritance import inherit
from rlpipe.config.overrides import ENTITY_PATH, key_of, quote, value_of
from rlpipe.config.schema import Config
from rlpipe.config.sources import (
    CONF,
    DEFAULT_SOURCES,
    GROUPS,
    Sources,
    as_hydra_reads,
    read_top_file,
)
from rlpipe.config.validate import flatten, validate
from rlpipe.errors import UserError, suggest

# Mappings whose keys users choose: setting a new key there needs no leading plus.
OPEN_KEYS = re.compile(
    r"robot\.(default_pose|kp|kd|armature|action_scale|packages|effort_limit|joint_range)\b"
    r"|task\.observations\.\w+\.\w+\.(noise|history|delay|mirror|gate|gate_speed)$"
    r"|(task\.(scene|actions|contacts)|ppo\.losses|network\.emphasis|launcher\.sbatch)\b"
    r"|search\.(sampler|pruner)_args\b"
)
TOP = "top_config"  # the name under which Hydra gets a top config that is not rlpipe's own
TOP_TAGS = "tags_of_top_config"
ONLY_A_CHOICE = "default_realism"  # see conf/config.yaml


def compose(
    overrides: list[str],
    sources: Sources = DEFAULT_SOURCES,
    frozen: Config | None = None,
    used: dict[str, Path] | None = None,
) -> Config:
    """The config that the overrides make of the defaults, or of a run's frozen config.

    The files of `--config-dir` that went into it are added to `used`.
    """
    top = None
    if frozen:
        values, overrides = inherit(frozen, overrides)
        top = _over_settings(values)
    elif sources.top_file:
        top = read_top_file(sources.top_file)
        if "defaults" not in top:  # either a whole config, as --cfg prints it, or a few keys
            whole = all(isinstance(top.get(key), dict) for key in ("task", "robot", "physics"))
            top = _over_settings(top) if whole else {"defaults": ["config", "_self_"], **top}
    if top and "tags" in top:
        top[TOP_TAGS] = top.pop("tags")
    name, overrides = "config" if top is None else TOP, _without_shapes(overrides) + overrides
    tags = [line for line in overrides if key_of(line).partition(".")[0] == "tags"]
    overrides = [
        ln for typed in overrides if typed not in tags for ln in _spell_out(typed, sources)
    ]
    with contextlib.ExitStack() as stack:
        if sources.folder:
            folder = stack.enter_context(as_hydra_reads(sources.folder))
            overrides.append(f"hydra.searchpath=[{quote(f'file://{folder}')}]")
        own = stack.enter_context(as_hydra_reads(CONF, sources.replaced_files()))
        stack.enter_context(hydra.initialize_config_dir(str(own), version_base="1.3"))
        try:
            if top is not None:
                ConfigStore.instance().store(TOP, top)
            values = _with_tags(_without_strays(_values(name, overrides), overrides), tags)
            config, loader = validate(values), GlobalHydra.instance().config_loader()
            if used is not None:
                used |= composed_files(loader, name, overrides, sources)
            inherited = frozen and frozen.tracking.uri == config.tracking.uri
            if not inherited or "tracking.uri" in map(key_of, overrides):
                note_named_uri(config.tracking.uri)
            return config
        except MissingConfigException as error:
            group, _, choice = (error.missing_cfg_file or "").rpartition("/")
            advice = suggest(choice, sources.options(group))
            raise UserError(f"{group or 'config'}={choice}: no such choice. {advice}") from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise UserError(_explain(error, name, overrides)) from None


def _over_settings(values: dict[str, Any]) -> dict[str, Any]:
    """A top config that holds all the groups' values itself."""
    usual = {"launcher": "local", "search": "grid"}
    choices = {"debug": "none"} | {group: usual[group] for group in usual.keys() - values.keys()}
    defaults = ["settings", "_self_", *({group: choices.get(group)} for group in GROUPS)]
    return {"defaults": defaults, **values}


def _values(name: str, overrides: list[str]) -> dict[str, Any]:
    composed = hydra.compose(name, overrides)
    values = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    assert isinstance(values, dict)
    return conceal_composed(composed, {str(k): v for k, v in values.items() if k != ONLY_A_CHOICE})


def _without_strays(values: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """A preset delays the encoders' terms of any task. A typed key must name a term that exists."""
    preset = yaml.safe_load((CONF / "realism/hardware.yaml").read_bytes())["task"]["observations"]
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
        return ["robot=custom", f"robot.name={matches[0]}", f"robot.menagerie={matches[0]}"]
    return [override]


def _explain(error: Exception, name: str, overrides: list[str]) -> str:
    unknown = re.match(r"Could not override '([^']+)'", str(error))
    if not unknown:
        cause = f"\n{error.__cause__}" if error.__cause__ else ""
        return f"The config does not compose: {error}{cause}"
    key = unknown[1]
    choices = [line for line in overrides if key_of(line) in (*GROUPS, "hydra.searchpath")]
    try:
        known = list(flatten(_values(name, choices)))
    except HydraException:
        return f"The config does not compose: {error}"
    return f"{key}: no such key. {suggest(key, [*known, *GROUPS])} To add a key, write +{key}=..."
