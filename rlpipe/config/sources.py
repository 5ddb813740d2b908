"""The YAML files that a config is composed from: rlpipe's own, and those in `--config-dir`."""

import codecs
import contextlib
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rlpipe.errors import UserError, suggest

CONF = Path(str(resources.files("rlpipe.conf")))
GROUPS = sorted(path.name for path in CONF.iterdir() if any(path.glob("*.yaml")))
# Hydra stops looking for `# @package` at the first line that is anything else.
LATE_HEADER = re.compile(
    rb"((?:[ \t]*(?:(?:---|%YAML[ .\d]+)[ \t]*)?(?:#(?![ \t]*@)[^\n]*)?\r?\n)+)"
    rb"([ \t]*#[ \t]*@package[^\n]*\n)"
)
# In these groups, only the first release's files go before a user's. Any other name may have been
# a user's before it was rlpipe's.
RESERVED = {
    "task": ("base", "cartpole", "cartpole_blind", "reach", "sumo", "walking"),
    "robot": ("arm", "cartpole", "custom", "g1", "go1", "humanoid", "quadruped", "wrestlers"),
    "tracking": ("base", "mlflow", "none"),
}


@dataclass(frozen=True)
class Sources:
    """Where Hydra looks for YAML files: `--config-dir` and `--config-name`."""

    directory: str | None = None
    name: str | None = None

    @property
    def folder(self) -> Path | None:
        """`--config-dir`, resolved."""
        if self.directory is None:
            return None
        folder = Path(self.directory).expanduser().resolve()
        if not folder.is_dir():
            raise UserError(f"--config-dir: there is no folder {folder}.")
        return folder

    @property
    def top_file(self) -> Path | None:
        """The user's file that `--config-name` picks, or None for rlpipe's own config.yaml."""
        if self.name is None:
            return None
        name, folders = self.name.removesuffix(".yaml"), self._folders()[::-1]
        for file in (folder / f"{name}.yaml" for folder in folders):
            if file.is_file():
                return None if file == CONF / "config.yaml" else file
        known = {file.stem for folder in folders for file in folder.glob("*.yaml")} - {"settings"}
        place = self.folder or "conf/, and no --config-dir is given"
        raise UserError(f"--config-name: no {name}.yaml in {place}. {suggest(name, known)}")

    def options(self, group: str) -> list[str]:
        """The choices of a config group."""
        found = {path.stem for place in self._folders() for path in (place / group).glob("*.yaml")}
        return sorted(found - {"base"})

    def hidden_files(self) -> list[Path]:
        """The user's files that Hydra passes over, since rlpipe has others of the same names."""
        return [file for file, ours in self._namesakes() if not _gives_way(ours)]

    def replaced_files(self) -> list[Path]:
        """Those of rlpipe's own files that give way to the user's."""
        return [ours for _, ours in self._namesakes() if _gives_way(ours)]

    def _namesakes(self) -> list[tuple[Path, Path]]:
        if (folder := self.folder) is None:
            return []
        pairs = [(file, CONF / file.relative_to(folder)) for file in yaml_files(folder)]
        return [
            (file, ours)
            for file, ours in pairs
            if ours.is_file() and file != self.top_file and ours.read_bytes() != file.read_bytes()
        ]

    def _folders(self) -> list[Path]:
        return [CONF, *([self.folder] if self.folder else [])]


DEFAULT_SOURCES = Sources()


def _gives_way(ours: Path) -> bool:
    return ours.parent.name in RESERVED and ours.stem not in RESERVED[ours.parent.name]


def yaml_files(folder: Path) -> list[Path]:
    """The files in a folder of configs that a composition may use."""
    patterns = ("*.yaml", "*/*.yaml", *(f"{group}/**/*.yaml" for group in GROUPS))
    return sorted({file for pattern in patterns for file in folder.glob(pattern) if file.is_file()})


def read_top_file(file: Path) -> dict[Any, Any]:
    """The keys in a `--config-name` file, with their interpolations left open."""
    try:
        values = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, ValueError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"Cannot read {file}: {error}") from None
    if not isinstance(values, dict):
        raise UserError(f"{file} must hold a mapping of config keys, such as `seed: 1`.")
    return values


@contextlib.contextmanager
def as_hydra_reads(folder: Path, without: Collection[Path] = ()) -> Iterator[Path]:
    """The folder, or a copy in which no `---` or comment hides a `# @package` line from Hydra."""
    texts = {file: file.read_bytes() for file in yaml_files(folder) if file not in without}
    for file, text in texts.items():
        if text.startswith(codecs.BOM_UTF8) and b"# @package" in text:
            raise UserError(
                f"{file} starts with a byte order mark, which hides a `# @package` line from "
                "Hydra. Save it as UTF-8 without BOM."
            )
    if not without and not any(map(LATE_HEADER.match, texts.values())):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        for file, text in texts.items():
            copy = scratch / file.relative_to(folder)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if late := LATE_HEADER.match(text):
                copy.write_bytes(late[2] + late[1] + text[late.end() :])
            else:
                shutil.copyfile(file, copy)
        try:
            yield Path(scratch)
        except UserError as error:
            raise UserError(str(error).replace(scratch, str(folder))) from None
