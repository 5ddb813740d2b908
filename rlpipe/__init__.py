"""Train robot policies with PPO in MuJoCo. The public API is listed in docs/reference.md."""

from importlib.util import find_spec
from pathlib import Path

# conf/ and tasks/ sit beside this package in a checkout and inside it once installed. In a
# checkout's root this folder shadows an installed copy, so it must find them by itself.
if find_spec("rlpipe.conf") is None:
    __path__.append(str(Path(__file__).parent.parent))
