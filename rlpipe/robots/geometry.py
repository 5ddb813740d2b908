"""Questions about the shape and the kinematic tree of a compiled model."""

import itertools

import mujoco
import numpy as np

Geom, Joint = mujoco.mjtGeom, mujoco.mjtJoint
DIRECTIONS = np.array([d for d in itertools.product((-1.0, 0.0, 1.0), repeat=3) if any(d)])


def posed(model: mujoco.MjModel, qpos: np.ndarray) -> mujoco.MjData:
    data = mujoco.MjData(model)
    data.qpos[:] = qpos
    mujoco.mj_fwdPosition(model, data)
    return data


def ancestry(model: mujoco.MjModel, body: int) -> list[int]:
    """The bodies from the world, which is left out, down to `body`."""
    return [*ancestry(model, model.body_parentid[body]), int(body)] if body else []


def subtree(model: mujoco.MjModel, root: int) -> list[int]:
    return [body for body in range(model.nbody) if root in ancestry(model, body)]


def is_scalar(model: mujoco.MjModel, joint: int) -> bool:
    return int(model.jnt_type[joint]) in (int(Joint.mjJNT_HINGE), int(Joint.mjJNT_SLIDE))


def joints_to(model: mujoco.MjModel, body: int) -> list[int]:
    """The hinges and slides that move `body`, from the root outwards."""
    chain = ancestry(model, body)
    return [j for j in range(model.njnt) if model.jnt_bodyid[j] in chain and is_scalar(model, j)]


def chain(model: mujoco.MjModel, body: int) -> list[int]:
    """The same, with ball joints."""
    moving = np.isin(model.jnt_bodyid, ancestry(model, body))
    return np.flatnonzero(moving & (model.jnt_type != int(Joint.mjJNT_FREE))).tolist()


def dofs(model: mujoco.MjModel, joints: list[int]) -> np.ndarray:
    """The joints' places in qvel."""
    return np.flatnonzero(np.isin(model.dof_jntid, joints))


def limits(model: mujoco.MjModel, joints: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The joints' ranges, cut down to one turn. A joint without one gets a turn around its zero."""
    zero = model.qpos0[model.jnt_qposadr[joints]]
    bounded = model.jnt_limited[joints, None]
    low, high = np.where(bounded, model.jnt_range[joints], [-np.inf, np.inf]).T
    wide = high - low > 2.1 * np.pi
    start = np.clip(zero - np.pi, low, np.maximum(low, high - 2 * np.pi))
    return np.where(wide, start, low), np.where(wide, start + 2 * np.pi, high)


def welded_to(model: mujoco.MjModel, body: int) -> list[int]:
    """The bodies that move as one with `body`."""
    return np.flatnonzero(model.body_weldid == model.body_weldid[body]).tolist()


def colliders(model: mujoco.MjModel, bodies: list[int]) -> list[int]:
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    solid[np.concatenate([model.pair_geom1, model.pair_geom2])] = True
    return np.flatnonzero(solid & np.isin(model.geom_bodyid, bodies)).tolist()


def all_colliders(model: mujoco.MjModel) -> list[int]:
    return colliders(model, list(range(model.nbody)))


def fixed_colliders(model: mujoco.MjModel) -> list[int]:
    """The colliders that no joint moves, those of mocap bodies included."""
    return colliders(model, [body for body in range(model.nbody) if not _has_joints(model, body)])


def _has_joints(model: mujoco.MjModel, body: int) -> bool:
    return bool(model.body_jntnum[ancestry(model, body)].any())


def outline(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    """Spheres (x, y, z, radius), in the world, that trace the extremes of a geom."""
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


def body_outline(model: mujoco.MjModel, data: mujoco.MjData, body: int) -> np.ndarray:
    """The same for the colliders of a body, and of those that are welded to it."""
    geoms = colliders(model, welded_to(model, body))
    return np.concatenate([outline(model, data, geom) for geom in geoms])


def half_sizes(model: mujoco.MjModel, body: int) -> np.ndarray:
    """m along a body's own axes, from its origin to the farthest collider of it or its children."""
    data = posed(model, model.qpos0)
    spheres = np.concatenate(
        [outline(model, data, g) for g in colliders(model, subtree(model, body))]
    )
    return (np.abs(to_local(data, body, spheres[:, :3])) + spheres[:, 3:]).max(axis=0)


def mesh_vertices(model: mujoco.MjModel, mesh: int) -> np.ndarray:
    start = model.mesh_vertadr[mesh]
    return model.mesh_vert[start : start + model.mesh_vertnum[mesh]]


def hull_planes(model: mujoco.MjModel, mesh: int) -> tuple[np.ndarray, np.ndarray]:
    """Normals (faces, 3) and offsets of a mesh's convex hull: inside, normals @ p <= offsets."""
    faces = model.mesh_polyadr[mesh] + np.arange(model.mesh_polynum[mesh])
    corners = mesh_vertices(model, mesh)[model.mesh_polyvert[model.mesh_polyvertadr[faces]]]
    normals = model.mesh_polynormal[faces]
    return normals, np.sum(normals * corners, axis=1)


def bottom(model: mujoco.MjModel, data: mujoco.MjData, geoms: list[int]) -> float:
    """The height of the lowest point of the geoms."""
    spheres = np.concatenate([outline(model, data, geom) for geom in geoms])
    return float(np.min(spheres[:, 2] - spheres[:, 3]))


def to_local(data: mujoco.MjData, body: int, points: np.ndarray) -> np.ndarray:
    return (points - data.xpos[body]) @ data.xmat[body].reshape(3, 3)


def rotation_between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The smallest rotation that takes one unit vector to another. Opposite ones turn about y."""
    axis, quat, matrix = np.cross(start, end), np.zeros(4), np.zeros(9)
    sine = np.linalg.norm(axis)
    axis = axis / sine if sine > 1e-6 else np.array([0.0, 1, 0])
    mujoco.mju_axisAngle2Quat(quat, axis, np.arctan2(sine, start @ end))
    mujoco.mju_quat2Mat(matrix, quat)
    return matrix.reshape(3, 3)


def tendon_jacobian(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    """(ntendon, nv), from the tendons' speeds when one degree of freedom moves at a time."""
    data, jacobian = posed(model, qpos), np.zeros((model.ntendon, model.nv))
    for dof in range(model.nv if model.ntendon else 0):
        data.qvel[:] = np.arange(model.nv) == dof
        mujoco.mj_fwdVelocity(model, data)
        jacobian[:, dof] = data.ten_velocity
    return jacobian


def inverse_inertia(model: mujoco.MjModel, data: mujoco.MjData, rows: np.ndarray) -> np.ndarray:
    """For each row of a Jacobian (n, nv): the acceleration along it from a unit force along it."""
    response = np.zeros_like(rows)
    mujoco.mj_solveM(model, data, response, rows)
    return np.sum(rows * response, axis=1)


def collision_pairs(model: mujoco.MjModel) -> list[tuple[int, int]]:
    """The geom pairs that pass MuJoCo's filters, each ordered by shape."""
    pairs = set(zip(model.pair_geom1.tolist(), model.pair_geom2.tolist(), strict=True))
    excluded = set(model.exclude_signature.tolist())
    weld = model.body_weldid
    parent = weld[model.body_parentid[weld]]
    contype, affinity = model.geom_contype, model.geom_conaffinity
    for first, second in itertools.combinations(all_colliders(model), 2):
        a, b = int(model.geom_bodyid[first]), int(model.geom_bodyid[second])
        related = weld[a] and weld[b] and (weld[a] == parent[b] or weld[b] == parent[a])
        allowed = contype[first] & affinity[second] or contype[second] & affinity[first]
        if allowed and weld[a] != weld[b] and not related and (a << 16) + b not in excluded:
            pairs.add((first, second))
    return sorted({(b, a) if model.geom_type[a] > model.geom_type[b] else (a, b) for a, b in pairs})
