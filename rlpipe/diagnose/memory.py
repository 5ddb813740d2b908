"""How much memory a run needs, estimated from the model before anything compiles.

benchmarks/memory.py compares the estimate with measured peaks.
"""

import os
import resource
import subprocess
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np
import psutil

from rlpipe.config.parts import Workload
from rlpipe.errors import UserError
from rlpipe.physics.traits import ENGINES, HOST_ENGINE
from rlpipe.system.cgroups import cgroup_files
from rlpipe.system.resources import visible_gpus

GPU_BYTES = 0.8e9  # CUDA's context and the loaded kernels
# Live copies of a replay buffer: before and after a rollout, in two checkpoints that are being
# written, and on a GPU also in a background evaluation.
BUFFER_COPIES = {"cpu": 4, "gpu": 5}
ENCODER_FLOATS = 30  # for each pixel in a minibatch: the default encoder's patches and gradients
# Past this much per world, MJX's collision step takes hours to compile, whatever the memory.
MAX_COLLISION_BYTES = 20e6


@dataclass(frozen=True)
class Estimate:
    """The memory that a run needs on each device, and what is available, in bytes."""

    engine: str
    worlds: int
    unit: int  # `num_envs` must be a multiple of this
    fixed: float  # bytes, whatever the number of worlds
    buffer: float  # bytes of the replay buffer's copies, on all devices together
    physics: float  # bytes per world, like the next two
    training: float
    pairs: dict[str, float]  # of each pair of colliding geoms, costliest first
    available: float
    devices: int
    buffer_steps: int  # `algorithm.buffer_steps`, or 0 for an algorithm without that key

    @property
    def per_world(self) -> float:
        """The bytes that each world adds."""
        # XLA reuses the large buffers of one pair of hulls for the next.
        costs = list(self.pairs.values())
        collisions = sum(costs[:2]) + sum(min(cost, 100e3) for cost in costs[2:])
        return self.physics + self.training + collisions

    @property
    def total(self) -> float:
        """The bytes that one device needs."""
        return self.fixed + (self.buffer + self.per_world * self.worlds) / self.devices

    @property
    def largest_num_envs(self) -> int:
        """The largest valid `num_envs` that fits."""
        fits = ((self.available - self.fixed) * self.devices - self.buffer) / self.per_world
        return max(0, min(int(fits), 2**20) // self.unit * self.unit)

    @property
    def too_intricate(self) -> bool:
        """Whether the collisions are too costly to compile."""
        return sum(self.pairs.values()) > MAX_COLLISION_BYTES

    @property
    def problem(self) -> str | None:
        """Why the run should not start, or None."""
        if self.too_intricate:
            return "MJX would not finish compiling these mesh collisions"
        return "the run would not fit in memory" if self.total > self.available else None

    @property
    def overrides(self) -> list[str]:
        """The overrides that together make the run fit."""
        if self.too_intricate:
            return ["robot.meshes=primitives", "robot.cylinders=capsules", "robot.collisions=floor"]
        if self.buffer_steps and self.buffer > self.per_world * self.worlds:
            room = (self.available - self.total) * self.devices + self.buffer
            share = float(np.clip(0.9 * room / self.buffer, 0.01, 0.5))
            return [f"algorithm.buffer_steps={round(share * self.buffer_steps)}"]
        halved = max(self.unit, self.worlds // 2 // self.unit * self.unit)
        return [f"num_envs={min(halved, self.largest_num_envs) or self.unit}"]

    def report(self) -> str:
        """The estimate in a few lines, with the costliest geom pairs."""
        lines = [
            f"Memory with physics={self.engine}: {size(self.per_world)} per world, "
            f"{size(self.total)} in all for {self.worlds} worlds; {size(self.available)} "
            f"is available. The largest num_envs that fits is {self.largest_num_envs}."
        ]
        if self.buffer:
            lines.append(f"The replay buffer takes {size(self.buffer)} of that, with its copies.")
        if self.pairs:
            lines.append(f"The costliest of {len(self.pairs)} geom pairs, per world:")
            lines += [f"  {size(cost):>9}  {name}" for name, cost in list(self.pairs.items())[:5]]
        return "\n".join(lines)

    def advice(self) -> str:
        """The report, followed by the overrides that help."""
        other = "" if self.engine == HOST_ENGINE else f"; or else physics={HOST_ENGINE}"
        return f"{self.report()}\nOverrides that help: {' '.join(self.overrides)}{other}"


def size(count: float) -> str:
    """Format a number of bytes in kB, MB or GB."""
    unit, name = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "kB")
    return f"{count / unit:,.1f} {name}"


def estimate(model: mujoco.MjModel, work: Workload, buffer_bytes: float | None = None) -> Estimate:
    """Estimate a run's memory from its model and sizes, and a replay buffer's size if known."""
    traits, nv = ENGINES[work.physics.engine], model.nv
    on_gpu = work.device == "gpu" and bool(visible_gpus())
    devices = work.nodes * (len(visible_gpus()) if on_gpu else 1)
    physics, pairs = traits.world_bytes(model, work, devices), traits.pair_bytes(model)
    inputs, parts = 3 * model.nu + 20 + 49 * work.has_terrain, work.learning.parts()
    per_step = 9 * inputs + 2 * (model.nq + nv) + work.hidden_units * (0.6 + 4 / parts)
    per_step += work.pixels * (2 + ENCODER_FLOATS / parts)
    doubled = work.learning.mirrors() and not work.learning.ties_weights()
    training = 4 * work.rollout_steps * per_step * (2 if doubled else 1)
    if buffer_bytes is None:
        buffer_bytes = 4 * (2 * inputs + model.nu) * work.learning.stored_steps()
    return Estimate(
        buffer=buffer_bytes * BUFFER_COPIES.get(work.device, 0),
        buffer_steps=work.learning.stored_steps(),
        engine=work.physics.engine,
        worlds=work.worlds,
        unit=parts * devices,
        fixed=GPU_BYTES if work.device == "gpu" else traits.host_bytes,
        physics=physics,
        training=training,
        pairs=dict(sorted(pairs.items(), key=lambda pair: -pair[1])),
        available=_gpu_bytes() if on_gpu else _host_bytes(),
        devices=devices,
    )


def require_room(model: mujoco.MjModel, work: Workload, buffer_bytes: float | None = None) -> None:
    """Raise if the run would not fit in memory, unless `guards.check_memory` is off."""
    need = estimate(model, work, buffer_bytes)
    if need.problem and work.must_fit:
        raise UserError(
            f"Not starting: {need.problem}.\n{need.advice()}\n"
            "To try anyway, set guards.check_memory=false."
        )


def _host_bytes() -> float:
    """The free memory plus this process's own, within the limits of its job and cgroup."""
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    if "SLURM_MEM_PER_NODE" in os.environ:
        limits.append(int(os.environ["SLURM_MEM_PER_NODE"]) * 2**20 or np.inf)
    soft = resource.getrlimit(resource.RLIMIT_AS)[0]
    limits.append(np.inf if soft == resource.RLIM_INFINITY else soft)
    for name in ("memory.max", "memory.limit_in_bytes"):
        files = cgroup_files("memory", name)
        limits += [float(file.read_text().replace("max", "inf")) for file in files]
    return min(limits)


def _gpu_bytes() -> float:
    query = [
        "--query-gpu=memory.total",
        "--format=csv,noheader,nounits",
        f"--id={visible_gpus()[0]}",
    ]
    answer = subprocess.run(["nvidia-smi", *query], capture_output=True, text=True).stdout.strip()
    # JAX takes at most three quarters of a card. A MIG slice reports no size.
    return 0.75 * int(answer) * 2**20 if answer.isdigit() else np.inf


def kernel_kills() -> int | None:
    """The number of processes that the kernel's OOM killer has ended, or None if unknown."""
    files = [
        *cgroup_files("memory", "memory.events"),
        *cgroup_files("memory", "memory.oom_control"),
        Path("/proc/vmstat"),
    ]
    for file in filter(Path.exists, files):
        for line in file.read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return None
