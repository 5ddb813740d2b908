"""What each engine cannot simulate, found without importing it."""

import itertools
from collections import defaultdict
from importlib.util import find_spec

import mujoco
import numpy as np

from rlpipe.config.schema import Config, PhysicsConfig
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.adapt import INTEGRATORS
from rlpipe.robots.names import some

# The pairs of shapes for which MJX-JAX has no collision function.
MJX_GAPS = {
    ("hfield", "ellipsoid"),
    ("hfield", "cylinder"),
    ("ellipsoid", "box"),
    ("ellipsoid", "mesh"),
    ("cylinder", "box"),
    ("cylinder", "mesh"),
}


def shape(model: mujoco.MjModel, geom: int) -> str:
    return mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()


def collision_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The geom pairs that pass MuJoCo's filters, each ordered by shape."""
    pairs = set(zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True))
    excluded = set(model.exclude_signature.tolist())
    weld = model.body_weldid
    parent = weld[model.body_parentid[weld]]
    contype, affinity = model.geom_contype, model.geom_conaffinity
    for first, second in itertools.combinations(geometry.all_colliders(model), 2):
        a, b = int(model.geom_bodyid[first]), int(model.geom_bodyid[second])
        related = weld[a] and weld[b] and (weld[a] == parent[b] or weld[b] == parent[a])
        allowed = contype[first] & affinity[second] or contype[second] & affinity[first]
        if allowed and weld[a] != weld[b] and not related and (a << 16) + b not in excluded:
            pairs.add((first, second))
    return sorted({(b, a) if model.geom_type[a] > model.geom_type[b] else (a, b) for a, b in pairs})


def problems(model: mujoco.MjModel, engine: str) -> dict[str, str]:
    """Each thing that stops the engine, and the override that fixes it."""
    found = {}
    if engine == "warp" and not find_spec("warp"):
        found["Warp is not installed: pip install 'mujoco-mjx[warp]'"] = "physics=mjx"
    if engine != "native":
        if model.opt.solver == int(mujoco.mjtSolver.mjSOL_PGS):
            found["the PGS solver is not supported"] = "robot.solver_iterations=20"
        if model.nplugin:
            found["plug-ins are not supported"] = "physics=native"
    if engine != "mjx":
        return found
    if model.opt.integrator not in [INTEGRATORS[name] for name in ("euler", "rk4", "implicitfast")]:
        found["the model's integrator is not supported"] = "robot.integrator=implicitfast"
    fluid = model.opt.density or model.opt.viscosity
    if fluid and model.opt.integrator == INTEGRATORS["implicitfast"]:
        found["implicitfast does not work with fluid drag"] = "robot.integrator=euler"
    culprits: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for pair in collision_pairs(model):
        shapes = (shape(model, pair[0]), shape(model, pair[1]))
        faults = []
        if shapes in MJX_GAPS:
            faults.append(
                (f"{shapes[0]} cannot collide with {shapes[1]}", "robot.cylinders=capsules")
            )
        if {"mesh", "hfield"} & set(shapes) and np.any(model.geom_margin[list(pair)]):
            faults.append(("meshes and height fields cannot have a margin", "robot.margin=0"))
        if model.opt.cone and model.geom_condim[list(pair)].max() == 1:
            faults.append(("condim 1 does not work with an elliptic cone", "robot.cone=pyramidal"))
        for fault in faults:
            culprits[fault].update(dict.fromkeys(model.geom(geom).name for geom in pair))
    return found | {f"{cause} ({some(names)})": fix for (cause, fix), names in culprits.items()}


def choose_engine(model: mujoco.MjModel, wanted: str, device: str) -> tuple[str, list[str]]:
    """The engine to use, and why any faster one was passed over."""
    if wanted != "auto":
        found = problems(model, wanted)
        if found:
            lines = [f"  {cause}. Fix: {fix}" for cause, fix in found.items()]
            raise UserError(f"physics={wanted} cannot simulate this model:\n" + "\n".join(lines))
        return wanted, []
    reasons: list[str] = []
    for engine in ("warp", "mjx") if device == "gpu" else ():
        found = problems(model, engine)
        if not found:
            return engine, reasons
        reasons += [f"Not using {engine}: {cause} (fix: {fix})." for cause, fix in found.items()]
    return "native", reasons


def solver_limits(config: Config) -> dict[str, int]:
    """The model's options that this run's engine overrules.

    MJX-JAX iterates until the slowest of its worlds has converged, and always runs the whole line
    search. The other engines stop world by world, so a high limit costs them nothing.
    """
    robot = config.robot
    limits = {
        "iterations": (3, robot.solver_iterations),
        "ls_iterations": (2, robot.line_search_iterations),
    }
    if config.physics.engine != "mjx":
        return {}
    return {option: limit for option, (limit, chosen) in limits.items() if chosen is None}


def warp_buffers(model: mujoco.MjModel, config: PhysicsConfig) -> tuple[int, int]:
    """Room for contacts and for constraint rows, per world."""
    per_pair = 8 if model.nhfield else 4
    contacts = config.contacts_per_world or int(
        np.clip(per_pair * len(collision_pairs(model)), 4, 64)
    )
    rows_per_contact = 2 * max(1, model.geom_condim.max() - 1)
    others = model.nv + model.njnt + 6 * model.neq + 2 * model.ntendon
    return contacts, config.constraints_per_world or int(contacts * rows_per_contact + others)
