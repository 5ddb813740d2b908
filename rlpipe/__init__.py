"""Train robot policies in MuJoCo. The public API is listed in docs/reference.md."""

import importlib
import os
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlpipe.api import load_policy, make_env, make_gym, train

__all__ = ["load_policy", "make_env", "make_gym", "train"]

# Importing onnxruntime stores a device id and starts an uploader, before any call could stop it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# conf/ and tasks/ sit beside this package in a checkout and inside it once installed. In a
# checkout's root this folder shadows an installed copy, so it must find them by itself.
if find_spec("rlpipe.conf") is None:
    __path__.append(str(Path(__file__).parent.parent))


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'rlpipe' has no attribute '{name}'")
    importlib.import_module("rlpipe.system.platforms").require_posix()
    return getattr(importlib.import_module("rlpipe.api"), name)
