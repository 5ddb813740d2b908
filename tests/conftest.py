import os
import tempfile
from pathlib import Path

import pytest

from rlpipe.system.caches import XLA_CACHE_BYTES, xla_cache
from rlpipe.system.console import log_to_console
from rlpipe.system.headless import set_gl_aside

os.environ.pop("MUJOCO_GL", None)
os.environ.pop("MLFLOW_TRACKING_URI", None)
set_gl_aside()
log_to_console()  # as a command does, so that `capsys` gets rlpipe's messages
os.environ.setdefault(
    "RLPIPE_CACHE", str(Path(tempfile.gettempdir(), f"rlpipe-tests-{os.getuid()}"))
)
# Most tests spend longer compiling their programs than running them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ |= {
    "JAX_PLATFORMS": os.environ.get("RLPIPE_TEST_PLATFORMS", "cpu"),
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
    "JAX_COMPILATION_CACHE_DIR": str(xla_cache()),
    "JAX_COMPILATION_CACHE_MAX_SIZE": str(XLA_CACHE_BYTES),
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MENAGERIE_ROOT": str(Path(__file__).parents[2] / "shared" / "robots"),
}
pytest.register_assert_rewrite("support")
