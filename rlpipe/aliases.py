"""Released import paths that have moved. Each keeps working, as the module that it has become."""

import importlib
import importlib.abc
import importlib.machinery
import sys
from typing import Any

MOVED = {
    "rlpipe.ppo": "rlpipe.learn",
    "rlpipe.ppo.networks": "rlpipe.learn.networks",
}


def released_name(target: str) -> str:
    """The name that a function or class had when it was released."""
    module, _, name = target.rpartition(".")
    return next((f"{old}.{name}" for old, new in MOVED.items() if new == module), target)


class AliasFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports an old path only when it is asked for, so that `import rlpipe` stays light."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return importlib.machinery.ModuleSpec(name, self) if name in MOVED else None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])
