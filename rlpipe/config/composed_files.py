"""Which of the YAML files in `--config-dir` a composition has read."""

import os
from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from hydra.types import RunMode

from rlpipe.config.sources import Sources


def composed_files(
    loader: ConfigLoader, name: str, overrides: list[str], sources: Sources
) -> dict[str, Path]:
    """The files by their paths below the folder. The other arguments are those that Hydra got."""
    if (folder := sources.folder) is None:
        return {}
    defaults = loader.compute_defaults_list(name, overrides, RunMode.RUN).defaults
    names = [f"{str(default.config_path).removesuffix('.yaml')}.yaml" for default in defaults]
    files = [*filter(None, [sources.top_file]), *(folder / name for name in names)]
    hidden = sources.hidden_files()
    return {
        str(file.relative_to(folder)): file
        for file in (Path(os.path.normpath(file)) for file in files)
        if file.is_relative_to(folder) and file.is_file() and file not in hidden
    }
