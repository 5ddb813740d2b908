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

from rlpipe.config.schema import Config
from rlpipe.config.sizing import visible_gpus
from rlpipe.errors import UserError
from rlpipe.robots.support import collision_pairs, shape, warp_buffers

# The worker with its libraries and compiled programs, before any world.
FIXED_BYTES = {"native": 1.05e9, "mjx": 1.5e9, "warp": 1.3e9}
# Past this much per world, MJX's collision step takes hours to compile, whatever the memory.
MAX_COLLISION_BYTES = 20e6
CONTACTS = {"sphere": 1, "ellipsoid": 1, "capsule": 2, "cylinder": 3}  # per pair; otherwise 4


@dataclass(frozen=True)
class Estimate:
    config: Config
    physics: float  # bytes per world, like the next two
    training: float
    pairs: dict[str, float]  # costliest first
    available: float
    devices: int

    @property
    def fixed(self) -> float:
        return FIXED_BYTES[self.config.physics.engine]

    @property
    def per_world(self) -> float:
        # XLA reuses the large buffers of one pair of hulls for the next.
        costs = list(self.pairs.values())
        collisions = sum(costs[:2]) + sum(min(cost, 100e3) for cost in costs[2:])
        return self.physics + self.training + collisions

    @property
    def total(self) -> float:
        return self.fixed + self.per_world * self.config.worlds / self.devices

    @property
    def largest_num_envs(self) -> int:
        unit = self.config.ppo.minibatches * self.devices
        fits = (self.available - self.fixed) / self.per_world * self.devices
        return max(0, min(int(fits), 2**20) // unit * unit)

    @property
    def too_intricate(self) -> bool:
        return sum(self.pairs.values()) > MAX_COLLISION_BYTES

    @property
    def problem(self) -> str | None:
        if self.too_intricate:
            return "MJX would not finish compiling these mesh collisions"
        return "the run would not fit in memory" if self.total > self.available else None

    @property
    def overrides(self) -> list[str]:
        """Together, these make the run fit."""
        if self.too_intricate:
            return ["robot.meshes=primitives", "robot.cylinders=capsules", "robot.collisions=floor"]
        unit = self.config.ppo.minibatches * self.devices
        halved = max(unit, self.config.worlds // 2 // unit * unit)
        return [f"num_envs={min(halved, self.largest_num_envs) or unit}"]

    def report(self) -> str:
        lines = [
            f"Memory with physics={self.config.physics.engine}: {size(self.per_world)} per world, "
            f"{size(self.total)} in all for {self.config.worlds} worlds; {size(self.available)} "
            f"is available. The largest num_envs that fits is {self.largest_num_envs}."
        ]
        if self.pairs:
            lines.append(f"The costliest of {len(self.pairs)} geom pairs, per world:")
            lines += [f"  {size(cost):>9}  {name}" for name, cost in list(self.pairs.items())[:5]]
        return "\n".join(lines)

    def advice(self) -> str:
        other = "" if self.config.physics.engine == "native" else "; or else physics=native"
        return f"{self.report()}\nOverrides that help: {' '.join(self.overrides)}{other}"


def size(count: float) -> str:
    unit, name = next(
        (u, n) for u, n in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if count >= u or u == 1e3
    )
    return f"{count / unit:,.1f} {name}"


def estimate(model: mujoco.MjModel, config: Config) -> Estimate:
    engine, nv = config.physics.engine, model.nv
    physics = 40 * (model.nq + 2 * nv) + 60 * (3 * model.ngeom + 4 * model.nbody)
    pairs = {}
    if engine == "mjx":
        physics += 4 * (12 * nv * nv + 400 * model.nbody + 30 * model.ngeom)
        for first, second in collision_pairs(model):
            name = f"{model.geom(first).name} / {model.geom(second).name}"
            pairs[name] = _pair_bytes(model, first, second)
    elif engine == "warp":
        contacts, rows = warp_buffers(model, config.physics)
        physics += 8 * (6 * nv * nv + 150 * model.nbody + rows * (nv + 20) + 60 * contacts)
    assert config.network.actor_layers and config.network.critic_layers
    inputs = 3 * model.nu + 20 + 49 * (config.terrain.kind == "rough")
    hidden = sum(config.network.actor_layers) + sum(config.network.critic_layers)
    per_step = 9 * inputs + 2 * (model.nq + nv) + hidden * (0.6 + 4 / config.ppo.minibatches)
    training = 4 * config.ppo.rollout_steps * per_step * (2 if config.ppo.symmetry else 1)
    on_gpu = config.device == "gpu" and bool(visible_gpus())
    return Estimate(
        config,
        physics,
        training,
        dict(sorted(pairs.items(), key=lambda pair: -pair[1])),
        _gpu_bytes() if on_gpu else _host_bytes(),
        config.launcher.nodes * (len(visible_gpus()) if on_gpu else 1),
    )


def require_room(model: mujoco.MjModel, config: Config) -> None:
    need = estimate(model, config)
    if need.problem and config.guards.check_memory:
        raise UserError(
            f"Not starting: {need.problem}.\n{need.advice()}\n"
            "To try all the same, set guards.check_memory=false."
        )


def _pair_bytes(model: mujoco.MjModel, first: int, second: int) -> float:
    """MJX keeps rows of the Jacobian for every possible contact, and tests hulls by brute force."""
    shapes = shape(model, first), shape(model, second)
    contacts = min(CONTACTS.get(name, 4) for name in shapes) if shapes[0] != "hfield" else 4
    rows = contacts * 2 * max(1, int(model.geom_condim[[first, second]].max()) - 1)
    edges = [3 * _hull_vertices(model, geom) for geom in (first, second)]
    tests = edges[0] * edges[1] if all(edges) else 8 * max(edges)
    return 4 * (
        4 * rows * (model.nv + 8) + 40 * contacts + 3 * tests + 6000 * (shapes[0] == "hfield")
    )


def _hull_vertices(model: mujoco.MjModel, geom: int) -> int:
    if shape(model, geom) != "mesh":
        return 8 * (shape(model, geom) == "box")
    mesh = model.geom_dataid[geom]
    graph = model.mesh_graphadr[mesh]
    return int(model.mesh_graph[graph] if graph >= 0 else model.mesh_vertnum[mesh])


def _host_bytes() -> float:
    """What is free, plus what this process holds, within the limits of its job and cgroup."""
    limits = [psutil.virtual_memory().available + psutil.Process().memory_info().rss]
    if "SLURM_MEM_PER_NODE" in os.environ:
        limits.append(int(os.environ["SLURM_MEM_PER_NODE"]) * 2**20 or np.inf)
    soft = resource.getrlimit(resource.RLIMIT_AS)[0]
    limits.append(np.inf if soft == resource.RLIM_INFINITY else soft)
    for file in cgroup_files("memory.max") + cgroup_files("memory.limit_in_bytes"):
        limits.append(float(file.read_text().replace("max", "inf")))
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


def cgroup_files(name: str) -> list[Path]:
    """The file of this name in the process's memory cgroup and in those above it, nearest first."""
    membership, found = Path("/proc/self/cgroup"), []
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            own = Path("/sys/fs/cgroup", controllers, group.lstrip("/"))
            found += [folder / name for folder in (own, *own.parents) if (folder / name).exists()]
    return found


def kernel_kills() -> int | None:
    """How many processes the kernel has killed for want of memory, where it tells."""
    files = [
        *cgroup_files("memory.events"),
        *cgroup_files("memory.oom_control"),
        Path("/proc/vmstat"),
    ]
    for file in filter(Path.exists, files):
        for line in file.read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return None
