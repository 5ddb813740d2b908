"""Queries on the shapes and the kinematic tree of a compiled model."""

import itertools
from collections.abc import Iterable

import mujoco
import numpy as np

Geom, Joint = mujoco.mjtGeom, mujoco.mjtJoint
DIRECTIONS = np.array([d for d in itertools.product((-1.0, 0.0, 1.0), repeat=3) if any(d)])


def posed(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    """New data at `qpos`, with positions and contacts computed."""
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_fwdPosition(model, data)
    return data


def at_home(model: mujoco.MjModel) -> mujoco.MjData:
    """New data in the default pose, which is the keyframe `home`."""
    return posed(model, model.key("home").qpos)


def ancestry(model: mujoco.MjModel, body: int) -> list[int]:
    """The bodies on the path from the world down to `body`, without the world."""
    return [*ancestry(model, model.body_parentid[body]), int(body)] if body else []


def subtree(model: mujoco.MjModel, root: int) -> list[int]:
    """The body `root` and all its descendants."""
    return [body for body in range(model.nbody) if root in ancestry(model, body)]


def is_scalar(model: mujoco.MjModel, joint: int) -> bool:
    """Whether the joint has one degree of freedom: a hinge or a slide."""
    return int(model.jnt_type[joint]) in (int(Joint.mjJNT_HINGE), int(Joint.mjJNT_SLIDE))


def is_hinge(model: mujoco.MjModel, joint: int) -> bool:
    """Whether the joint is a hinge."""
    return int(model.jnt_type[joint]) == int(Joint.mjJNT_HINGE)


def scalar_joints(model: mujoco.MjModel, root: int | None = None) -> list[int]:
    """The hinges and slides of the model, or of the body `root` and its descendants."""
    bodies = range(model.nbody) if root is None else subtree(model, root)
    return [j for j in range(model.njnt) if model.jnt_bodyid[j] in bodies and is_scalar(model, j)]


def joints_to(model: mujoco.MjModel, body: int) -> list[int]:
    """The hinges and slides that move `body`, from the root outwards."""
    return [joint for joint in chain(model, body) if is_scalar(model, joint)]


def chain(model: mujoco.MjModel, body: int) -> list[int]:
    """The hinges, slides and ball joints that move `body`, from the root outwards."""
    moving = np.isin(model.jnt_bodyid, ancestry(model, body))
    return np.flatnonzero(moving & (model.jnt_type != int(Joint.mjJNT_FREE))).tolist()


def dofs(model: mujoco.MjModel, joints: list[int]) -> np.ndarray:
    """The joints' indices in qvel."""
    return np.flatnonzero(np.isin(model.dof_jntid, joints))


def ranges(model: mujoco.MjModel, joints: list[int] | np.ndarray) -> np.ndarray:
    """(joints, 2): the lower and upper limits in rad or m, which are infinite where none is set."""
    return np.where(model.jnt_limited[joints, None], model.jnt_range[joints], [-np.inf, np.inf])


def limits(model: mujoco.MjModel, joints: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The joints' lower and upper limits, narrowed to one turn near qpos0 if they are wider."""
    zero = model.qpos0[model.jnt_qposadr[joints]]
    low, high = ranges(model, joints).T
    wide = high - low > 2.1 * np.pi
    start = np.clip(zero - np.pi, low, np.maximum(low, high - 2 * np.pi))
    return np.where(wide, start, low), np.where(wide, start + 2 * np.pi, high)


def welded_to(model: mujoco.MjModel, body: int) -> list[int]:
    """The bodies that move as one with `body`."""
    return np.flatnonzero(model.body_weldid == model.body_weldid[body]).tolist()


def colliders(model: mujoco.MjModel, bodies: list[int]) -> list[int]:
    """The geoms of these bodies that can collide, by their masks or through an explicit pair."""
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    return np.flatnonzero(solid & np.isin(model.geom_bodyid, bodies)).tolist()


def all_colliders(model: mujoco.MjModel) -> list[int]:
    """All geoms of the model that can collide."""
    return colliders(model, list(range(model.nbody)))


def link_colliders(model: mujoco.MjModel, body: int) -> list[int]:
    """The colliders of `body` and of the bodies that are welded to it."""
    return colliders(model, welded_to(model, body))


def tree_colliders(model: mujoco.MjModel, root: int) -> list[int]:
    """The colliders of the body `root` and its descendants."""
    return colliders(model, subtree(model, root))


def fixed_colliders(model: mujoco.MjModel) -> list[int]:
    """The colliders that no joint moves, those of mocap bodies included."""
    fixed = [b for b in range(model.nbody) if not model.body_jntnum[ancestry(model, b)].any()]
    return colliders(model, fixed)


def copy_contact_settings(source: mujoco.MjsGeom, target: mujoco.MjsGeom, *more: str) -> None:
    """Copy the collision masks, the contact parameters and the fields `more` between two geoms."""
    solver = ("condim", "priority", "friction", "solref", "solimp", "margin", "gap")
    for field in ("contype", "conaffinity", *solver, *more):
        setattr(target, field, getattr(source, field))


def outline(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    """(n, 4): world-frame spheres (x, y, z, radius) that trace the extremes of a geom."""
    size, kind, radius = model.geom_size[geom], int(model.geom_type[geom]), 0.0
    if kind == int(Geom.mjGEOM_SPHERE):
        points, radius = np.zeros((1, 3)), size[0]
    elif kind == int(Geom.mjGEOM_CAPSULE):
        points, radius = np.array([[0, 0, -size[1]], [0, 0, size[1]]]), size[0]
    elif kind == int(Geom.mjGEOM_CYLINDER):
        up = data.geom_xmat[geom, 6:]  # one point of the rim is its lowest
        angles = np.arctan2(*np.round(up[1::-1], 6) + 0) + np.arange(8) * np.pi / 4
        rim = size[0] * np.column_stack([np.cos(angles), np.sin(angles)])
        points = np.array([[*xy, z] for xy in rim for z in (-size[1], size[1])])
    elif kind == int(Geom.mjGEOM_ELLIPSOID):
        points = size * DIRECTIONS / np.linalg.norm(DIRECTIONS, axis=1, keepdims=True)
    elif kind == int(Geom.mjGEOM_MESH):
        vertices = mesh_vertices(model, model.geom_dataid[geom])
        outwards = DIRECTIONS @ data.geom_xmat[geom].reshape(3, 3)
        points = vertices[np.unique(np.argmax(vertices @ outwards.T, axis=0))]
    else:
        points = size * DIRECTIONS[np.all(DIRECTIONS, axis=1)]
    world = data.geom_xpos[geom] + points @ data.geom_xmat[geom].reshape(3, 3).T
    return np.column_stack([world, np.full(len(world), radius)])


def widths(
    model: mujoco.MjModel, data: mujoco.MjData, geoms: list[int], directions: np.ndarray
) -> np.ndarray:
    """The exact width in m of some geoms together, along each of the unit vectors (n, 3)."""

    def farthest(geom: int, outwards: np.ndarray) -> np.ndarray:
        local, size = outwards @ data.geom_xmat[geom].reshape(3, 3), model.geom_size[geom]
        along, across = np.abs(local[:, 2]), np.linalg.norm(local[:, :2], axis=1)
        kind = Geom(model.geom_type[geom])
        if kind == Geom.mjGEOM_MESH:
            reach = (mesh_vertices(model, model.geom_dataid[geom]) @ local.T).max(axis=0)
        else:
            reach = {
                Geom.mjGEOM_SPHERE: size[0],
                Geom.mjGEOM_CAPSULE: size[0] + size[1] * along,
                Geom.mjGEOM_CYLINDER: size[0] * across + size[1] * along,
                Geom.mjGEOM_ELLIPSOID: np.linalg.norm(local * size, axis=1),
            }.get(kind, np.abs(local) @ size)
        return outwards @ data.geom_xpos[geom] + reach

    ends = [[farthest(geom, sign * directions) for geom in geoms] for sign in (1, -1)]
    return np.max(ends, axis=1).sum(axis=0)


def outlines(model: mujoco.MjModel, data: mujoco.MjData, geoms: Iterable[int]) -> np.ndarray:
    """(n, 4): the `outline` spheres of several geoms together."""
    return np.concatenate([outline(model, data, geom) for geom in geoms])


def body_outline(model: mujoco.MjModel, data: mujoco.MjData, body: int) -> np.ndarray:
    """(n, 4): the `outline` spheres of a body's `link_colliders`."""
    return outlines(model, data, link_colliders(model, body))


def far_end(spheres: np.ndarray, start: np.ndarray) -> np.ndarray:
    """(3,): the mean centre of the spheres (n, 4) that reach farthest from the point `start`."""
    reach = np.linalg.norm(spheres[:, :3] - start, axis=1) + spheres[:, 3]
    return spheres[reach > 0.95 * reach.max(), :3].mean(axis=0)


def half_sizes(model: mujoco.MjModel, body: int) -> np.ndarray:
    """(3,) m: how far the colliders of a body's subtree extend from its origin, in its frame."""
    data = posed(model, model.qpos0)
    spheres = outlines(model, data, tree_colliders(model, body))
    return (np.abs(to_local(data, body, spheres[:, :3])) + spheres[:, 3:]).max(axis=0)


def mesh_vertices(model: mujoco.MjModel, mesh: int) -> np.ndarray:
    """(vertices, 3): a mesh's vertices in its own frame."""
    start = model.mesh_vertadr[mesh]
    return model.mesh_vert[start : start + model.mesh_vertnum[mesh]]


def hull_planes(model: mujoco.MjModel, mesh: int) -> tuple[np.ndarray, np.ndarray]:
    """Normals (faces, 3) and offsets of a mesh's convex hull: inside, normals @ p <= offsets."""
    faces = model.mesh_polyadr[mesh] + np.arange(model.mesh_polynum[mesh])
    corners = mesh_vertices(model, mesh)[model.mesh_polyvert[model.mesh_polyvertadr[faces]]]
    normals = model.mesh_polynormal[faces]
    return normals, np.sum(normals * corners, axis=1)


def bottom(model: mujoco.MjModel, data: mujoco.MjData, geoms: list[int]) -> float:
    """The world z in m of the lowest point of the geoms."""
    spheres = outlines(model, data, geoms)
    return float(np.min(spheres[:, 2] - spheres[:, 3]))


def to_local(data: mujoco.MjData, body: int, points: np.ndarray) -> np.ndarray:
    """Transform points (..., 3) from the world frame to a body's frame."""
    return (points - data.xpos[body]) @ data.xmat[body].reshape(3, 3)


def to_world(data: mujoco.MjData, body: int, point: np.ndarray) -> np.ndarray:
    """Transform one point from a body's frame to the world frame."""
    return data.xpos[body] + data.xmat[body].reshape(3, 3) @ point


def rotation_between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The smallest rotation that takes one unit vector to another. Opposite ones turn about y."""
    axis, quat, matrix = np.cross(start, end), np.zeros(4), np.zeros(9)
    sine = np.linalg.norm(axis)
    axis = axis / sine if sine > 1e-6 else np.array([0.0, 1, 0])
    mujoco.mju_axisAngle2Quat(quat, axis, np.arctan2(sine, start @ end))
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)


def tendon_jacobian(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    """(ntendon, nv): the derivative of the tendons' lengths at `qpos`."""
    data, jacobian = posed(model, qpos), np.zeros((model.ntendon, model.nv))
    for dof in range(model.nv if model.ntendon else 0):
        data.qvel[:] = np.arange(model.nv) == dof
        mujoco.mj_fwdVelocity(model, data)
        jacobian[:, dof] = data.ten_velocity
    return jacobian


def mass_matrix(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """(nv, nv): the joint-space inertia matrix in the pose of `data`."""
    mujoco.mj_fullM(model, data, dense := np.zeros((model.nv, model.nv)))
    return dense


def inverse_inertia(model: mujoco.MjModel, data: mujoco.MjData, rows: np.ndarray) -> np.ndarray:
    """The diagonal of J M^-1 J^T for Jacobian `rows` (n, nv): acceleration per unit of force."""
    response = np.zeros_like(rows)
    mujoco.mj_solveM(model, data, response, rows)
    return np.sum(rows * response, axis=1)


def collision_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The geom pairs that pass MuJoCo's collision filters, each ordered by geom type."""
    pairs = set(zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True))
    solid, weld = np.array(all_colliders(model), int), model.body_weldid
    moving = weld[model.geom_bodyid[solid]] > 0  # a terrain has thousands of geoms that do not
    first, second = np.sort(np.meshgrid(solid[moving], solid), axis=0).reshape(2, -1)
    a, b = model.geom_bodyid[[first, second]].astype(int)
    parent = weld[model.body_parentid[weld]]
    contype, affinity = model.geom_contype, model.geom_conaffinity
    related = (weld[a] > 0) & (weld[b] > 0) & ((weld[a] == parent[b]) | (weld[b] == parent[a]))
    allowed = (contype[first] & affinity[second] | contype[second] & affinity[first]) != 0
    kept = (
        allowed & (weld[a] != weld[b]) & ~related & ~np.isin((a << 16) + b, model.exclude_signature)
    )
    pairs |= set(zip(first[kept].tolist(), second[kept].tolist(), strict=True))
    kinds = model.geom_type.tolist()
    return sorted({(b, a) if kinds[a] > kinds[b] else (a, b) for a, b in pairs})
