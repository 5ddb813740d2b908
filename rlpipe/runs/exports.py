"""Installing a new export, while keeping the old one and any files that the user added."""

import filecmp
import itertools
import os
import shutil
from pathlib import Path

from rlpipe.runs.files import read_record
from rlpipe.scene import store

SETTINGS, SINGLE_INPUT = "deploy.yaml", "deploy.onnx"  # for Unitree's controller


def install_export(draft: Path, folder: Path) -> Path | None:
    """Rename `draft` to `folder`. Returns where the old export is kept, if it differed.

    Files that the user added to the old export are copied into the new one.
    """
    if not os.path.lexists(folder):
        draft.rename(folder)
        return None
    same = folder.is_dir()
    for file in [file for file in folder.rglob("*") if file.is_symlink() or not file.is_dir()]:
        name = file.relative_to(folder)
        if (draft / name).exists():
            same = same and not file.is_symlink() and filecmp.cmp(file, draft / name, shallow=False)
        elif name.parts[0] in (store.ASSETS, SINGLE_INPUT) or _is_of_old_policy(file):
            same = False
        else:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, draft / name, follow_symlinks=False)
    kept = folder.rename(_place_for(folder))
    draft.rename(folder)
    if not same or kept.is_symlink():
        return kept
    shutil.rmtree(kept)
    if not any(kept.parent.iterdir()):
        kept.parent.rmdir()
    return None


def _is_of_old_policy(file: Path) -> bool:
    """Whether a file is an export's own deploy.yaml, and not one that the user added."""
    return file.name == SETTINGS and file.with_name(SINGLE_INPUT).exists()


def _place_for(folder: Path) -> Path:
    """An unused path in exports/ for the old export, named after its step."""
    about = read_record(folder / "policy.json", step=int)
    name = f"step_{about['step']}" if about else "damaged"
    archive = folder.with_name(f"{folder.name}s")
    archive.mkdir(exist_ok=True)
    names = itertools.chain([name], (f"{name}.{count}" for count in itertools.count(2)))
    return next(archive / free for free in names if not os.path.lexists(archive / free))
