"""Declared contacts: which geoms they are between, and the sensors that measure them.

Each pair of geoms that can collide gets one MuJoCo sensor, of the number of its contacts and their
net force. That is the only kind that all engines can fill in alike.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from rlpipe.config.sections.task import ContactPair
from rlpipe.errors import UserError
from rlpipe.robots import geometry
from rlpipe.robots.description import Agent
from rlpipe.robots.geometry import Geom
from rlpipe.robots.names import matching, names_of
from rlpipe.scene.terrain.geoms import solids_of

PREFIX = "rlpipe_contact_"
WIDTH = 4  # the count, and the force on the pair's second geom in the world's frame
COUNT_AND_FORCE, NET_FORCE = 0b11, 3
MAX_PAIRS = 2000
FLOORS = (int(Geom.mjGEOM_PLANE), int(Geom.mjGEOM_HFIELD))  # the geoms that `ground` names
FEET = "feet on entities"  # not a valid name, so it cannot clash with a task's contact


class ContactTable(NamedTuple):
    """The matrices (rows, sensors) that sum sensor readings into a declared contact's rows."""

    counts: np.ndarray  # 1 where the sensor belongs to the row
    forces: np.ndarray  # the sign of its force on the row


def add_contact_sensors(
    spec: mujoco.MjSpec,
    model: mujoco.MjModel,
    agents: Sequence[Agent],
    declared: Mapping[str, ContactPair],
) -> dict[tuple[int, str], ContactTable]:
    """Add a sensor for each geom pair of the declared contacts. `model` is `spec` compiled.

    Returns a table for each agent's index and contact's name.
    """
    sides = {}
    for index, agent in enumerate(agents):
        for name, pair in declared.items():
            key = f"task.contacts.{name}"
            others = _rows(model, agent, pair.second, f"{key}.second") if pair.second else None
            second = set().union(*others) if others else set(range(model.ngeom))
            sides[index, name] = _rows(model, agent, pair.first, f"{key}.first"), second
        if agent.feet:  # the ground itself is found by geometry, which is exact and never stale
            known = set().union(*_rows(model, agent, ["robot", "ground"], "robot"))
            if rest := set(geometry.all_colliders(model)) - known:
                sides[index, FEET] = _rows(model, agent, ["feet"], "robot.feet"), rest
    pairs = geometry.collision_pairs(model) if sides else []
    # A terrain has too many geoms for a sensor each, so its first stands for the whole world body.
    solids = solids_of(model)
    merged = set(np.flatnonzero(model.geom_bodyid == 0).tolist()) - {*solids[:1]} if solids else ()
    pairs = [pair for pair in pairs if pair[0] not in merged and pair[1] not in merged]
    tables = {key: _table(rows, second, pairs) for key, (rows, second) in sides.items()}
    used = np.zeros(len(pairs), bool)
    for (_, name), table in tables.items():
        used |= table.counts.any(axis=0)
        if name != FEET and not table.counts.any():
            raise UserError(
                f"task.contacts.{name}: none of these geoms can collide with each other. Check "
                "robot.collisions, and their contype and conaffinity. No link touches its parent."
            )
    if used.sum() > MAX_PAIRS:
        raise UserError(
            f"task.contacts cover {used.sum()} pairs of geoms; the limit is {MAX_PAIRS}. Name "
            "fewer bodies."
        )
    for number in np.flatnonzero(used):
        ends = (
            (mujoco.mjtObj.mjOBJ_BODY, "world")
            if geom in solids[:1]
            else (mujoco.mjtObj.mjOBJ_GEOM, model.geom(geom).name)
            for geom in pairs[number]
        )
        sensor = spec.add_sensor(name=f"{PREFIX}{number}", type=mujoco.mjtSensor.mjSENS_CONTACT)
        (sensor.objtype, sensor.objname), (sensor.reftype, sensor.refname) = ends
        sensor.intprm = [COUNT_AND_FORCE, NET_FORCE, 1]
    return {
        key: ContactTable(*(part[:, used] for part in table))
        for key, table in tables.items()
        if table.counts.any()
    }


def contact_sensors(model: mujoco.MjModel) -> list[int]:
    """The sensors that `add_contact_sensors` has added. They are the model's last."""
    return [i for i, name in enumerate(names_of(model, "sensor")) if name.startswith(PREFIX)]


def _table(rows: list[set[int]], second: set[int], pairs: list[tuple[int, int]]) -> ContactTable:
    ahead, behind = (
        np.array([[p[side] in row and p[1 - side] in second for p in pairs] for row in rows], bool)
        for side in (0, 1)
    )
    return ContactTable((ahead | behind).astype(np.float32), behind.astype(np.float32) - ahead)


def _rows(model: mujoco.MjModel, agent: Agent, patterns: list[str], key: str) -> list[set[int]]:
    """The geoms of each foot, body or geom that is named. A name that is both is the body's."""

    def geoms_of(bodies: list[int]) -> set[int]:
        return set(np.flatnonzero(np.isin(model.geom_bodyid, bodies)).tolist())

    floors = np.isin(model.geom_type, FLOORS)
    if solids_of(model):
        floors |= model.geom_bodyid == 0
    fingers = agent.gripper.fingers if agent.gripper else []
    own = geometry.subtree(model, model.body(agent.base).id)
    feet = [{model.geom(geom).id for geom in foot.geoms} for foot in agent.feet]
    links = [
        geoms_of([body for body in own if model.body_weldid[body] == link]).difference(*feet)
        for link in dict.fromkeys(model.body_weldid[own].tolist())
    ]
    roles = {
        "robot": [geoms_of(own)],
        "robot_base": links[:1],
        "robot_links": links,
        "ground": [set(np.flatnonzero(floors).tolist())],
        "feet": feet,
        "fingers": [{model.geom(geom).id for geom in finger} for finger in fingers],
    }
    bodies, rows = names_of(model, "body"), []
    for pattern in patterns:
        if roles.get(pattern):
            rows += roles[pattern]
            continue
        names = matching([pattern], [*bodies, *names_of(model, "geom")], key)
        for name in [name for name in names if name in bodies] or names:
            if name not in bodies:
                rows.append({model.geom(name).id})
                continue
            body = model.body(name).id  # an entity from a file is a body that only holds its parts
            rows.append(geoms_of([body]) or geoms_of(geometry.subtree(model, body)))
    return rows
