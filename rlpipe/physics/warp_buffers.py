"""The sizes of MuJoCo Warp's buffers, the memory that they take, and the cures for an overflow.

Nothing here imports Warp. benchmarks/warp_memory.py compares the estimate with its allocations.
"""

import enum
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.schema import PhysicsConfig
from rlpipe.config.sections.terrain import Terrain
from rlpipe.physics.collisions import shape
from rlpipe.robots.geometry import collision_pairs

MAX_DEFAULT_CONTACTS = 64
ON_CHIP_ROWS = 512  # with more constraints in a world, Warp takes a slower solver
DENSE_DOFS = 32  # with more, the Jacobian is sparse
# Without a height field, a GPU has a row of scratch for each thread, and this many are an H100's.
GPU_SCRATCH_ROWS = 1024 * 132
# Pairs of shapes with a closed form, besides those with a plane. The others go through GJK and EPA.
PRIMITIVE_PAIRS = {
    *(("sphere", other) for other in ("sphere", "capsule", "cylinder", "box")),
    *(("capsule", other) for other in ("capsule", "box")),
}


class Overflow(enum.IntFlag):
    """Warp's flags for contacts or constraints that it dropped, with its own values."""

    NEFC, NJMAX_NNZ, BROADPHASE, NARROWPHASE, CCD = 1, 2, 4, 8, 16
    HFIELD, CONTACT_MATCH, EPA_HORIZON = 32, 64, 256


class Buffers(NamedTuple):
    """Buffer sizes per world. Worlds pool contacts and convex pairs, but not constraint rows."""

    contacts: int
    convex_pairs: int
    rows: int  # of constraints


class Cure(NamedTuple):
    """What overflowed, and the overrides that help."""

    cause: str
    overrides: list[str]


def buffers(model: mujoco.MjModel, config: PhysicsConfig) -> Buffers:
    """The buffer sizes that the config asks for, or else those that suit the model."""
    pairs = [
        (shape(model, first), shape(model, second)) for first, second in collision_pairs(model)
    ]
    convex = sum(pair[0] != "plane" and pair not in PRIMITIVE_PAIRS for pair in pairs)
    usual = int(np.clip((8 if model.nhfield else 4) * len(pairs), 4, MAX_DEFAULT_CONTACTS))
    # The broad phase shares this buffer, and passes on every pair with a height field.
    usual = max(usual, 2 * sum(pair[0] == "hfield" for pair in pairs))
    contacts = config.contacts_per_world or usual
    rows_per_contact = 2 * max(1, int(model.geom_condim.max()) - 1)
    others = model.nv + model.njnt + 6 * model.neq + 2 * model.ntendon
    least = min(contacts, MAX_DEFAULT_CONTACTS) * rows_per_contact + others
    rows = min(contacts * rows_per_contact + others, max(least, ON_CHIP_ROWS))
    return Buffers(contacts, min(convex, contacts), config.constraints_per_world or rows)


def world_bytes(model: mujoco.MjModel, config: PhysicsConfig, worlds_on_gpu: int | None) -> float:
    """Warp's peak allocation per world, in bytes. `worlds_on_gpu` is None on a CPU."""
    (contacts, convex_pairs, rows), nv = buffers(model, config), model.nv
    scratch_rows: float = convex_pairs
    if worlds_on_gpu and not model.nhfield:
        scratch_rows = min(convex_pairs, GPU_SCRATCH_ROWS / worlds_on_gpu)
    jacobian_row = 4 * nv if nv <= DENSE_DOFS else 5 * nv
    data = 700 * model.nbody + 250 * nv + 8 * nv**2 + rows * (jacobian_row + 50) + 230 * contacts
    data += 48 * model.ngeom  # their poses
    return data + max(scratch_rows * _scratch_row_bytes(model), 8 * nv**2 + 30 * rows)


def _scratch_row_bytes(model: mujoco.MjModel) -> int:
    """The bytes for one convex pair: EPA's polytope, and the polygons for clipping faces."""
    iterations, kinds = model.opt.ccd_iterations, {shape(model, g) for g in range(model.ngeom)}
    corners = max(model.mesh_polyvertnum.max(initial=4), 16 * ("cylinder" in kinds))
    faces_at_vertex = model.mesh_polymapnum.max(initial=3)
    return int(550 + 132 * iterations + 88 * corners + 56 * faces_at_vertex)


def cures(
    flags: Overflow, model: mujoco.MjModel, config: PhysicsConfig, terrain: Terrain
) -> list[Cure]:
    """A cure for each kind of overflow in `flags`. Three kinds are fixed limits, not buffers."""
    contacts, _, rows = buffers(model, config)
    more_rows = min(2 * rows, ON_CHIP_ROWS) if rows < ON_CHIP_ROWS else 2 * rows
    slower = f" Past {ON_CHIP_ROWS}, Warp takes a slower solver." if rows >= ON_CHIP_ROWS else ""
    coarser = f"terrain.cell_m={min(2 * terrain.cell_m, 0.5):g}"
    accept = "accept_changes=true"
    known = {
        Overflow.NEFC | Overflow.NJMAX_NNZ: Cure(
            f"A world had more than {rows} constraints.{slower}",
            [f"physics.constraints_per_world={more_rows}"],
        ),
        Overflow.BROADPHASE | Overflow.NARROWPHASE | Overflow.CCD: Cure(
            f"The worlds had more than {contacts} contacts or close pairs of geoms each.",
            [f"physics.contacts_per_world={2 * contacts}"],
        ),
        Overflow.HFIELD: Cure(
            f"A geom lay on more than {mujoco.mjMAXCONPAIR} triangles of a height field, which is "
            "a fixed limit. Make the field's cells larger, or the geom smaller.",
            [coarser, accept] if terrain.is_uneven else [],
        ),
        Overflow.EPA_HORIZON: Cure(
            "Two convex shapes met in a way that is past a fixed limit of Warp's EPA. Use simpler "
            "shapes.",
            ["robot.meshes=primitives", "robot.cylinders=capsules", accept],
        ),
        Overflow.CONTACT_MATCH: Cure(
            "A contact sensor matched more contacts than Warp's fixed limit. Let it cover fewer "
            "geoms, or use the native engine.",
            ["physics=native", accept],
        ),
    }
    found = [cure for kinds, cure in known.items() if flags & kinds]
    return found or [Cure(f"Warp set the overflow flags {int(flags)}.", ["physics=native", accept])]
