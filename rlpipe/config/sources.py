"""The YAML files that a config is composed from: rlpipe's own, and those in `--config-dir`."""

import filecmp
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from rlpipe.config.yaml_files import read_yaml
from rlpipe.errors import UserError, suggest

CONF = Path(str(resources.files("rlpipe.conf")))
GROUPS = sorted(path.name for path in CONF.iterdir() if any(path.glob("*.yaml")))


@dataclass(frozen=True)
class Sources:
    """Where Hydra looks for YAML files: `--config-dir` and `--config-name`."""

    directory: str | None = None
    name: str | None = None

    @property
    def flags(self) -> list[str]:
        """These sources as command-line arguments."""
        given = {"--config-dir": self.directory, "--config-name": self.name}
        return [word for flag, value in given.items() if value for word in (flag, value)]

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
        name, folders = self.name.removesuffix(".yaml"), self.folders
        for file in (folder / f"{name}.yaml" for folder in folders):
            if file.is_file():
                return None if file == CONF / "config.yaml" else file
        known = {file.stem for folder in folders for file in folder.glob("*.yaml")} - {"settings"}
        place = self.folder or "conf/, and no --config-dir is given"
        raise UserError(f"--config-name: no {name}.yaml in {place}. {suggest(name, known)}")

    def options(self, group: str) -> list[str]:
        """The choices of a config group."""
        found = {path.stem for place in self.folders for path in (place / group).glob("*.yaml")}
        return sorted(found - {"base"})

    def hidden_files(self) -> list[Path]:
        """The user's top-level files that are ignored, since rlpipe has files of their names."""
        if (folder := self.folder) is None:
            return []
        pairs = [(folder / ours.name, ours) for ours in sorted(CONF.glob("*.yaml"))]
        return [
            file
            for file, ours in pairs
            if file.is_file() and file != self.top_file and not filecmp.cmp(file, ours, False)
        ]

    @property
    def folders(self) -> list[Path]:
        """The folders to search. The user's comes first, so its files replace built-in ones."""
        return [self.folder, CONF] if self.folder else [CONF]


DEFAULT_SOURCES = Sources()


def read_top_file(file: Path) -> dict[Any, Any]:
    """The contents of a `--config-name` file, with interpolations unresolved."""
    values = read_yaml(file)[1]
    if not isinstance(values, dict | None):
        raise UserError(f"{file} must hold a mapping of config keys, such as `seed: 1`.")
    return values or {}
