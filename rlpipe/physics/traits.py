"""What each engine supports, needs and defaults to. Nothing here imports JAX or an engine."""

import copy
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from importlib.util import find_spec
from typing import Any, ClassVar

import mujoco

from rlpipe.config.parts import EnvSettings, Workload
from rlpipe.config.sections.robot import RobotConfig
from rlpipe.errors import UserError
from rlpipe.physics import warp_buffers
from rlpipe.physics.collisions import for_mjx, mjx_pair_bytes, mjx_problems
from rlpipe.physics.warp_buffers import Cure, Overflow
from rlpipe.robots.adapt import INTEGRATORS
from rlpipe.robots.geometry import collision_pairs
from rlpipe.scene.terrain.geoms import solids_of

# Model fields that MJX accepts silently, but leaves out of the dynamics.
MJX_IGNORES = (
    *("jnt_stiffnesspoly", "dof_dampingpoly", "tendon_stiffnesspoly", "tendon_dampingpoly"),
    *("actuator_armature", "actuator_damping", "actuator_dampingpoly"),
    *("geom_surfacevel", "geom_adhesion", "pair_adhesion"),
)


class Traits:
    """What an engine supports and needs. Its code is the module `name`, which has a `make`."""

    name: ClassVar[str]
    host_bytes: ClassVar[float]  # the worker with its libraries and programs, before any world
    compiles_slowly: ClassVar[bool] = True
    splits_cpu: ClassVar[bool] = False  # whether the rollout splits a CPU into several JAX devices
    has_threads: ClassVar[bool] = False  # whether one JAX device can use several cores
    skips_distant_pairs: ClassVar[bool] = True  # whether far-apart pairs of geoms cost no time
    casts_rays: ClassVar[bool] = True  # for cameras, with the module `name`_rays
    cpu_compiler_options: ClassVar[dict[str, Any]] = {}

    def problems(self, model: mujoco.MjModel) -> dict[str, str]:
        """Each feature of the model that the engine cannot run, and the override that fixes it."""
        found = {}
        if model.opt.solver == int(mujoco.mjtSolver.mjSOL_PGS):
            found["the PGS solver is not supported"] = "robot.solver_iterations=20"
        if model.nplugin:
            found["plug-ins are not supported"] = "physics=native"
        if model.nplastic:
            found["plastic springs are not supported"] = "physics=native"
        return found

    def obstacle(self, device: str) -> str | None:
        """Why the engine cannot start on this machine's "cpu" or "gpu", with the remedy."""
        return None

    def solver_limits(self, robot: RobotConfig) -> dict[str, int]:
        """The solver options that the engine sets in place of the model's."""
        return {}

    def tuned(self, model: mujoco.MjModel, robot: RobotConfig) -> mujoco.MjModel:
        """A copy of the model with the engine's solver limits."""
        model = copy.copy(model)
        for option, limit in self.solver_limits(robot).items():
            setattr(model.opt, option, limit)
        return model

    def world_bytes(self, model: mujoco.MjModel, work: Workload, devices: int) -> float:
        """The memory per world in bytes, apart from `pair_bytes`."""
        return 40 * (model.nq + 2 * model.nv) + 60 * (3 * model.ngeom + 4 * model.nbody)

    def pair_bytes(self, model: mujoco.MjModel) -> dict[str, float]:
        """The memory per world in bytes for each pair of geoms, by their names."""
        return {}

    def overflow_cures(self, flags: int, model: mujoco.MjModel, config: EnvSettings) -> list[Cure]:
        """The causes and remedies for these flags of `Physics.overflow`."""
        cause = "MuJoCo's arena was full. Raise <size memory> in the file, or let less collide."
        return [Cure(cause, ["robot.collisions=floor", "accept_changes=true"])]


class Native(Traits):
    """The traits of C MuJoCo on a pool of threads."""

    name, host_bytes, compiles_slowly = "native", 1.05e9, False
    # With one device, all cores but one would idle while the policy and the terms are computed.
    splits_cpu = has_threads = True
    # Around this engine, the compiled code is a small part of a step.
    cpu_compiler_options: ClassVar = {"xla_backend_optimization_level": 1}

    def problems(self, model: mujoco.MjModel) -> dict[str, str]:
        return {}


class Mjx(Traits):
    """The traits of MJX."""

    # XLA spreads MJX's many small operations poorly over cores, so each core gets a share.
    name, host_bytes, splits_cpu = "mjx", 1.5e9, True
    skips_distant_pairs = casts_rays = False  # its rays pass through height fields

    def problems(self, model: mujoco.MjModel) -> dict[str, str]:
        found, option = super().problems(model), model.opt
        if option.integrator not in [INTEGRATORS[n] for n in ("euler", "rk4", "implicitfast")]:
            found["the model's integrator is not supported"] = "robot.integrator=implicitfast"
        fluid = option.density or option.viscosity
        if fluid and option.integrator == INTEGRATORS["implicitfast"]:
            found["implicitfast does not work with fluid drag"] = "robot.integrator=euler"
        for name in (name for name in MJX_IGNORES if getattr(model, name).any()):
            found[f"the model's {name} would have no effect"] = "physics=native"
        if solids := solids_of(model):
            cause = f"it would test each of the terrain's {len(solids):,} solids at every step"
            return found | {cause: "terrain.solid=false, which makes each riser a ramp"}
        return found | mjx_problems(model)

    def solver_limits(self, robot: RobotConfig) -> dict[str, int]:
        """Low limits, since MJX runs the whole line search and iterates for its slowest world.

        The other engines stop world by world, so a high limit costs them nothing.
        """
        iterations, line_search = robot.solver_limits[self.name]
        limits = {
            "iterations": (iterations, robot.solver_iterations),
            "ls_iterations": (line_search, robot.line_search_iterations),
        }
        return {option: limit for option, (limit, chosen) in limits.items() if chosen is None}

    def world_bytes(self, model: mujoco.MjModel, work: Workload, devices: int) -> float:
        own = 4 * (12 * model.nv**2 + 400 * model.nbody + 30 * model.ngeom)
        return super().world_bytes(model, work, devices) + own

    def pair_bytes(self, model: mujoco.MjModel) -> dict[str, float]:
        model = for_mjx(model)
        return {
            f"{model.geom(a).name} / {model.geom(b).name}": mjx_pair_bytes(model, a, b)
            for a, b in collision_pairs(model)
        }


class Warp(Traits):
    """The traits of MuJoCo Warp."""

    name, host_bytes = "warp", 1.3e9
    cpu_compiler_options: ClassVar = Native.cpu_compiler_options

    def problems(self, model: mujoco.MjModel) -> dict[str, str]:
        missing = {"Warp is not installed: pip install 'mujoco-mjx[warp]'": "physics=mjx"}
        return ({} if find_spec("warp") else missing) | super().problems(model)

    def obstacle(self, device: str) -> str | None:
        return _warp_obstacle(device)

    def world_bytes(self, model: mujoco.MjModel, work: Workload, devices: int) -> float:
        on_gpu = work.worlds // devices if work.device == "gpu" else None
        own = warp_buffers.world_bytes(model, work.physics, on_gpu)
        return super().world_bytes(model, work, devices) + own

    def overflow_cures(self, flags: int, model: mujoco.MjModel, config: EnvSettings) -> list[Cure]:
        return warp_buffers.cures(Overflow(flags), model, config.physics, config.terrain)


ENGINES: dict[str, Traits] = {traits.name: traits for traits in (Native(), Mjx(), Warp())}
HOST_ENGINE = "native"  # it runs any model on any machine, and compiles soonest
FASTEST_FIRST = {"gpu": ("warp", "mjx", "native"), "cpu": ("native",)}


def choose_engine(
    model: mujoco.MjModel, wanted: str, device: str, here: bool = False, cameras: bool = False
) -> tuple[str, list[str]]:
    """The engine to use, and why any faster one was passed over.

    `here` says that the run is on this machine, so that the engine must also start on it.
    """
    reasons: list[str] = []
    candidates: Iterable[str] = FASTEST_FIRST[device] if wanted == "auto" else [wanted]
    for name in candidates:
        problems = ENGINES[name].problems(model)
        if cameras and not ENGINES[name].casts_rays:
            problems = {"it has no depth cameras": "physics=native, or physics=warp on a GPU"}
        found = [f"{cause}. Fix: {fix}" for cause, fix in problems.items()]
        if found and wanted != "auto":
            raise UserError(f"physics={name} cannot simulate this model:\n  " + "\n  ".join(found))
        # An engine that was chosen by name reports its own failure when it starts.
        if not found and here and wanted == "auto" and (obstacle := ENGINES[name].obstacle(device)):
            found = [obstacle]
        if not found:
            break
        reasons += [f"Not using {name}: {cause}." for cause in found]
    return name, reasons


@cache
def _warp_obstacle(device: str) -> str | None:
    """Why Warp does not start, or None. Tried in a subprocess: a wrong driver may abort or hang."""
    command = [sys.executable, "-m", "rlpipe.physics.warp_runtime", device]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=120)
    except subprocess.TimeoutExpired:
        return "Warp did not start within 120 s. Fix: check the driver with `rlpipe doctor`"
    lines = answer.stderr.splitlines() or [f"Warp crashed with status {answer.returncode}"]
    return lines[-1] if answer.returncode else None
