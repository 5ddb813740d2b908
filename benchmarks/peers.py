"""Installing the peers, each into an environment of its own, and running them."""

import json
import os
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from peer_protocol import Order, Result
from timing import Failed

HERE = Path(__file__).parent
HOME = HERE.parent / "outputs" / "peers"
PATIENCE_S = 3600  # for an install, or for compiling and testing on top of a run's training time
OFFLINE = {"WANDB_MODE": "disabled", "WANDB_ERROR_REPORTING": "false", "MUJOCO_GL": "disable"}
# These would change what a peer imports, or how its JAX is set up.
OURS = ("PYTHON", "JAX_", "XLA_")


@dataclass(frozen=True)
class Peer:
    """Another library's training of Go1."""

    name: str
    script: str
    packages: tuple[str, ...]
    environment: Path
    keeps_programs: bool = True  # whether JAX has a compile cache

    def run(self, order: Order, log: Path) -> Result:
        """Install the peer if need be, and train. Its output is added to `log`."""
        python, result = self._install(log), log.with_suffix(".json")
        result.unlink(missing_ok=True)
        command = [python, HERE / self.script, json.dumps(asdict(order)), str(time.time()), result]
        self._call(command, log, order.seconds + PATIENCE_S, self._variables(order.gpu))
        return Result(**json.loads(result.read_text()))

    def _install(self, log: Path) -> Path:
        python, record = self.environment / "bin" / "python", self.environment / "installed.txt"
        wanted = "\n".join(self.packages)
        if not record.exists() or record.read_text() != wanted:
            print(f"Installing {self.name} into {self.environment}.", flush=True)
            self._call([sys.executable, "-m", "venv", self.environment], log, PATIENCE_S)
            self._call([python, "-m", "pip", "install", *self.packages], log, PATIENCE_S)
            record.write_text(wanted)
        return python

    def _variables(self, gpu: bool) -> dict[str, str]:
        cache = self.environment.absolute() / "cache"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(OURS)}
        own = {
            "WARP_CACHE_PATH": str(cache / "warp"),
            "JAX_COMPILATION_CACHE_DIR": str(cache / "xla"),
            "JAX_ENABLE_COMPILATION_CACHE": str(self.keeps_programs).lower(),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # Warp needs room beside JAX
        }
        return inherited | OFFLINE | own | ({} if gpu else {"JAX_PLATFORMS": "cpu"})

    def _call(
        self,
        command: list[str | Path],
        log: Path,
        seconds: float,
        env: dict[str, str] | None = None,
    ) -> None:
        with log.open("a") as output:
            try:
                subprocess.run(
                    command, env=env, stdout=output, stderr=output, timeout=seconds, check=True
                )
            except subprocess.TimeoutExpired:
                raise Failed(f"{self.name} took over {seconds:.0f} s; see {log}") from None
            except subprocess.CalledProcessError as error:
                last = "".join(log.read_text(errors="replace").strip().splitlines()[-1:])[:200]
                reason = f"{self.name} ended with status {error.returncode}: {last}"
                raise Failed(f"{reason}; see {log}") from None


def playground_on_warp(jax_extra: str | None) -> Peer:
    """`jax_extra` is cuda12 or cuda13, or None for the CPU."""
    packages = (
        *("playground==0.2.0", "brax==0.14.2"),
        f"jax[{jax_extra}]<0.12" if jax_extra else "jax<0.12",
        # With 4.2.0, the task's contact and velocity sensors raise OverflowError on Warp.
        *("mujoco==4.1.0", "mujoco-mjx[warp]==4.1.0"),
    )
    return Peer("Playground", "peer_playground.py", packages, HOME / "playground")


def mjlab() -> Peer:
    """It brings PyTorch's CUDA build along, of about 6 GB."""
    return Peer("mjlab", "peer_mjlab.py", ("mjlab==1.6.1",), HOME / "mjlab")
