"""Mistakes in a task that raise no error, which `rlpipe check` looks for."""

from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from rlpipe.env.state import State
from rlpipe.env.task.bound import BoundTask
from rlpipe.env.terms import Bound, Overrides
from rlpipe.robots.geometry import Joint


def depths(state: State) -> dict[str, jax.Array]:
    """The depth below the ground in m of each free body, or of a legged robot's lowest foot."""
    model, found = state.scene.model, {}
    for joint in np.flatnonzero(model.jnt_type == int(Joint.mjJNT_FREE)):
        place = state.qpos[model.jnt_qposadr[joint] :][:3]
        name = model.body(model.jnt_bodyid[joint]).name
        found[name] = state.ground_height(place[:2], place[2]) - place[2]
    if state.robot.info.feet:
        found[state.robot.info.base] = -state.feet.height.min()
    return found


def index_errors(task: BoundTask, state: State, overrides: Overrides) -> dict[str, Any]:
    """Check the user's terms for indices out of range, which JAX would silently clamp or drop."""
    reading = (task.observations, task.rewards, task.terminations, task.metrics, task.markers)
    calls: list[tuple[Bound, tuple[Any, ...]]] = [
        (term, ()) for terms in reading for term in terms.values()
    ]
    drawing = [*task.commands.values(), *(e for events in task.events.values() for e in events)]
    key = jax.random.key(0)
    calls += [(term, (key,)) for term in drawing if not isinstance(term.function, type)]

    def error_of(term: Bound, more: tuple[Any, ...]) -> Any:
        checked = checkify.checkify(lambda s: term(overrides, s, *more), checkify.index_checks)
        return checked(state)[0]

    return {
        t.key: error_of(t, more) for t, more in calls if not t.config.target.startswith("rlpipe.")
    }
