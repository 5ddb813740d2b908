"""Digests of what a run's config refers to only by name: code, model and other policies."""

from collections import defaultdict
from typing import NamedTuple

from rlpipe.config.changes import FREE, fingerprint, under
from rlpipe.runs.checkpoints import MANIFEST
from rlpipe.runs.files import read_record
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.provenance.starts import list_starts


class Ingredients(NamedTuple):
    """Digests of a run's code and files. Each has all its versions, oldest first."""

    code: dict[str, list[str]]  # by the term's config key. Empty for a run without a record of it
    files: dict[str, list[str]]  # "model", and the name of each copied checkpoint

    @property
    def digests(self) -> dict[str, str]:
        """One short digest per item, keyed by a name that can be shown in a label."""
        named = {f"code({key})": versions for key, versions in self.code.items()} | self.files
        return {name: fingerprint({name: versions})[:6] for name, versions in named.items()}


def ingredients_of(folder: RunFolder) -> Ingredients:
    """Read the digests from starts/, and from the manifests of the copied checkpoints."""
    code: dict[str, list[str]] = defaultdict(list)
    files: dict[str, list[str]] = defaultdict(list)
    for record in (start.record for start in list_starts(folder) if start.has_begun):
        for key, term in record["terms"].items():
            if isinstance(term, dict) and not under(key, FREE):
                _note(code[key], term.get("digest"))
        _note(files["model"], record.get("model"))
    if not files and folder.model.is_dir():
        from rlpipe.scene import store  # a tracker's process has no other need of MuJoCo

        _note(files["model"], store.digest(folder.model))
    for copy in (folder.parent, *folder.linked.values()):
        if manifest := read_record(copy / MANIFEST, files=dict):
            _note(files[copy.name], fingerprint(manifest["files"]))
    return Ingredients(dict(code), dict(files))


def _note(versions: list[str], digest: object) -> None:
    """Append a digest, unless it repeats the last one."""
    if versions[-1:] != [str(digest)]:
        versions.append(str(digest))
