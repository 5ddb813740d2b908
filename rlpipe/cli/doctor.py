"""`rlpipe doctor`: check this machine's set-up, and suggest fixes."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Literal

from rlpipe.config.compose import compose
from rlpipe.config.schema import Config
from rlpipe.config.sizing import choose_device
from rlpipe.config.validate import updated
from rlpipe.launch.environment import jax_environment
from rlpipe.prepare.request import Request
from rlpipe.render import backends
from rlpipe.runs.provenance.versions import versions
from rlpipe.system.caches import xla_cache
from rlpipe.system.resources import accelerator_plugins, usable_cores, visible_gpus

Finding = tuple[Literal["ok", "note", "FAULT"], str]


def run(request: Request) -> int:
    """Print the findings. Exit with 1 if any would stop training or corrupt its results."""
    config = compose(request.overrides, request.sources)
    sections = {
        "Versions": _versions(),
        "Devices": _devices(config),
        "Warp": _warp(config),
        "Renderers": _renderers(),
        "Compile cache": _cache(config),
        "Slurm": _slurm(),
    }
    faults = 0
    for title, findings in sections.items():
        print(title, flush=True)
        for verdict, text in findings:
            faults += verdict == "FAULT"
            print(f"  {verdict:<6}{text}", flush=True)
    return int(faults > 0)


def _versions() -> Iterator[Finding]:
    found = versions()
    yield "ok", ", ".join(f"{name} {version}" for name, version in found.items())
    for name, version in accelerator_plugins().items():
        if "cuda" in name and version != found["jaxlib"]:
            yield (
                "FAULT",
                f"{name} {version} does not match jaxlib. Fix: install {found['jaxlib']}",
            )


def _devices(config: Config) -> Iterator[Finding]:
    yield (
        "ok",
        f"{len(usable_cores())} CPU cores; xla.matmul_precision={config.xla.matmul_precision}",
    )
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    command, limit = [sys.executable, "-m", "rlpipe.diagnose.device_check"], config.watchdog.stall_s
    fix = "Fix: reinstall or uninstall the accelerator's JAX plug-in, and check its driver."
    try:
        answer = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        yield "FAULT", f"A small computation did not finish within {limit:g} s. {fix}"
        return
    if answer.returncode:
        yield "FAULT", f"JAX failed: {(answer.stderr.splitlines() or ['no message'])[-1]} {fix}"
    devices = [json.loads(line) for line in answer.stdout.splitlines() if line.startswith("{")]
    for device in devices:
        text = (
            f"{device['platform']}:{device['id']} {device['kind']}: error {device['highest']:.0e}"
            f" in float32, {device['default']:.0e} at JAX's default precision"
        )
        yield ("ok", text) if device["highest"] < 1e-4 else ("FAULT", f"{text}. {fix}")
    if not any(device["platform"] == "gpu" for device in devices):
        if visible_gpus():
            fix = "install the extra `cuda13`, or `cuda` for drivers older than R580"
            yield "FAULT", f"There is a GPU that JAX does not use. Fix: {fix}"
        else:
            yield "note", "No NVIDIA GPU; the native engine trains on the CPU."


def _warp(config: Config) -> Iterator[Finding]:
    device = choose_device(config)
    if not find_spec("warp"):
        yield "note", "Not installed. It is the fastest engine on a GPU: install the extra `warp`."
        return
    command = [sys.executable, "-m", "rlpipe.diagnose.engine_check", "warp", device]
    environment = os.environ | jax_environment(updated(config, {"device": device, "num_envs": 2}))
    limit = config.watchdog.first_time * config.watchdog.stall_s
    print("  (stepping it; the first time, its kernels compile for a minute or more)", flush=True)
    try:
        answer = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=limit
        )
    except subprocess.TimeoutExpired:
        yield "FAULT", f"A step did not finish within {limit:g} s. Fix: check the driver"
        return
    if answer.returncode:
        cause = (answer.stderr.splitlines() or [f"It crashed with status {answer.returncode}"])[-1]
        yield (
            "FAULT" if device == "gpu" else "note",
            f"{cause}. Until that is fixed, use physics=mjx or native.",
        )
    else:
        yield "ok", answer.stdout.splitlines()[-1]


def _renderers() -> Iterator[Finding]:
    for name in backends.candidates("auto"):
        try:
            yield "ok", backends.run_with_gl(name, [], timeout_s=60)
        except backends.NoRenderer as error:
            yield "note", str(error).splitlines()[-1].strip()


def _cache(config: Config) -> Iterator[Finding]:
    if not config.xla.cache:
        yield "note", "Turned off by xla.cache=false."
        return
    folder = xla_cache()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".writable").touch()
    except OSError as error:
        yield "FAULT", f"{folder}: {error.strerror}. Fix: set RLPIPE_CACHE, or xla.cache=false"
        return
    used = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    yield "ok", f"{folder}: {used / 1e6:.0f} MB; xla.clear_cache=true empties it"


def _slurm() -> Iterator[Finding]:
    if not shutil.which("sinfo"):
        yield "note", "Not installed here; only launcher=slurm needs it."
        return
    try:
        command = ["sinfo", "--noheader", "--format=%P (%a, limit %l, GPUs %G)"]
        lines = subprocess.check_output(command, text=True, timeout=15, stderr=subprocess.DEVNULL)
        yield "ok", f"Partitions: {', '.join(dict.fromkeys(lines.splitlines()))}"
    except subprocess.SubprocessError:
        yield "note", "sinfo gets no answer. Fix: submit from a login node, or check SLURM_CONF."
