"""Hydra's composition, with its errors turned into advice."""

import codecs
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

import rlpipe.conf
from rlpipe.config.inheritance import inherit
from rlpipe.config.overrides import key_of, quote
from rlpipe.config.schema import Config
from rlpipe.config.validate import flatten, validate
from rlpipe.errors import UserError, suggest

CONF = Path(rlpipe.conf.__file__).parent
GROUPS = sorted(path.name for path in CONF.iterdir() if any(path.glob("*.yaml")))
# Mappings whose keys users choose: setting a new key there needs no leading plus.
OPEN_KEYS = re.compile(
    r"robot\.(default_pose|kp|kd|armature|action_scale|packages)\b"
    r"|task\.observations\.\w+\.\w+\.(noise|history|delay|mirror)$"
)


@dataclass(frozen=True)
class Sources:
    """Where Hydra looks for YAML files: `--config-dir` and `--config-name`."""

    directory: str | None = None
    name: str = "config"

    def options(self, group: str) -> list[str]:
        folders = [CONF, *([Path(self.directory)] if self.directory else [])]
        found = {path.stem for folder in folders for path in (folder / group).glob("*.yaml")}
        return sorted(found - {"base"})


DEFAULT_SOURCES = Sources()


def compose(
    overrides: list[str], sources: Sources = DEFAULT_SOURCES, frozen: Config | None = None
) -> Config:
    """The config that the overrides make of the defaults, or of a run's frozen config."""
    name = sources.name
    if frozen:
        name, (values, overrides) = "frozen_run", inherit(frozen, overrides)
        choices = {"debug": "none", "launcher": None if "launcher" in values else "local"}
        defaults = ["settings", "_self_", *({group: choices.get(group)} for group in GROUPS)]
        ConfigStore.instance().store(name, {"defaults": defaults, **values})
    overrides = [line for typed in overrides for line in _spell_out(typed, sources)]
    if sources.directory:
        folder = Path(sources.directory).resolve()
        if not folder.is_dir():
            raise UserError(f"--config-dir: there is no folder {folder}.")
        for file in (*folder.glob("*.yaml"), *folder.glob("*/*.yaml")):
            if file.read_bytes().startswith(codecs.BOM_UTF8 + b"# @package"):
                raise UserError(
                    f"{file} starts with a byte order mark, which hides a `# @package` line from "
                    "Hydra. Save it as UTF-8 without BOM."
                )
        overrides.append(f"hydra.searchpath=[{quote(f'file://{folder}')}]")
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        try:
            return validate(_values(name, overrides))
        except MissingConfigException as error:
            group, _, choice = (error.missing_cfg_file or "").rpartition("/")
            advice = suggest(choice, sources.options(group))
            raise UserError(f"{group or 'config'}={choice}: no such choice. {advice}") from None
        except (HydraException, OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
            raise UserError(_explain(error, name, overrides)) from None


def _values(name: str, overrides: list[str]) -> dict[str, Any]:
    values = OmegaConf.to_container(
        hydra.compose(name, overrides), resolve=True, throw_on_missing=True
    )
    assert isinstance(values, dict)
    return {str(key): value for key, value in values.items()}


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
