"""The tests of lifting and pushing in plain MuJoCo. docs/results.md defines them."""

from collections.abc import Callable

import mujoco
import numpy as np

from rlpipe.evaluate.plain import Export, Worlds
from rlpipe.evaluate.task_tests import Outcome, too_few_successes
from rlpipe.tasks.objects import OBJECT

SUNK_M = 0.003  # the deepest penetration into the object that counts as a success
AT_REST, THROWN = 0.05, 0.5  # m/s
DRAWS = 100  # candidate positions for each goal
ADVICE = (
    "train longer (total_steps); see in `rlpipe play` where it goes wrong; or see in "
    "`rlpipe check` whether the arm can reach and hold the object."
)


def lift(export: Export, episodes: int, within: float = 0.025, enough: float = 0.9) -> Outcome:
    """Test that the object ends `within` m of the goal, touching both fingers and nothing else."""
    (heights,) = export.ranges("goal", ["height"])
    table, fingers = export.info["workspace"]["low"][2], export.info["gripper"]["fingers"]

    def goal(places: np.ndarray, _: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.append(places[0], table + rng.uniform(*heights))

    def is_held(touched: set[str], _: float) -> bool:
        both = all(touched & set(finger) for finger in fingers)
        return both and touched <= {geom for finger in fingers for geom in finger}

    return _move(export, episodes, goal, is_held, within, enough)


def push(
    export: Export, episodes: int, within: float = 0.03, apart: float = 0.08, enough: float = 0.9
) -> Outcome:
    """Test that the object ends at rest, `within` m of a goal that was over `apart` m away."""

    def goal(places: np.ndarray, start: np.ndarray, _: np.random.Generator) -> np.ndarray:
        far = np.linalg.norm(places - start[:2], axis=1) > apart
        return np.append(places[far.argmax()], start[2])

    return _move(export, episodes, goal, lambda _, speed: speed < AT_REST, within, enough)


def _move(
    export: Export,
    episodes: int,
    goal: Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray],
    ends_well: Callable[[set[str], float], bool],
    within: float,
    enough: float,
) -> Outcome:
    """Run the episodes, and report the share of successes and the median distance from the goal.

    Two figures show exploits of the physics: the deepest overlap at the end, and the share of steps
    with the object in free flight.
    """
    arms, rng, goals = Worlds(export, episodes), np.random.default_rng(0), []
    low, high = (np.array(export.info["workspace"][end]) for end in ("low", "high"))
    joints = [data.joint(f"{OBJECT}_free") for data in arms.data]
    for qpos in (joint.qpos for joint in joints):
        half_yaw = rng.uniform(0, np.pi)
        qpos[:2] = rng.uniform(low, high)[:2]
        mujoco.mju_mulQuat(qpos[3:], [np.cos(half_yaw), 0, 0, np.sin(half_yaw)], qpos[3:].copy())
        goals.append(goal(rng.uniform(low[:2], high[:2], (DRAWS, 2)), qpos, rng))
    arms.commands["goal"], flying = np.array(goals, np.float32), 0
    for _ in range(export.task.episode_steps):
        arms.step()
        speeds = np.linalg.norm([joint.qvel[:3] for joint in joints], axis=1)
        flying += sum(not _touching(arms, int(world)) for world in np.flatnonzero(speeds > THROWN))
    distances = np.linalg.norm([joint.qpos[:3] for joint in joints] - np.array(goals), axis=1)
    touching = [_touching(arms, world) for world in range(episodes)]
    overlaps = np.array([max(depths.values(), default=0) for depths in touching])
    well = np.array(list(map(ends_well, map(set, touching), speeds)))
    success = np.mean(well & (distances < within) & (overlaps <= SUNK_M) & ~arms.diverged)
    figures = {
        "success": success,
        "distance_mm": 1e3 * np.median(distances),
        "overlap_mm": 1e3 * max(0, *overlaps),
        "flying": flying / (episodes * arms.steps),
    }
    summary = f"success {success:.0%} of {episodes}, {figures['distance_mm']:.1f} mm from the goal"
    problems = too_few_successes(success, "brings the object to its goal", ADVICE, enough)
    return Outcome(figures, summary, problems)


def _touching(arms: Worlds, world: int) -> dict[str, float]:
    """The penetration depth in m of each geom that touches the object, by the geom's name."""
    model, data, depths = arms.model, arms.data[world], dict[str, float]()
    mujoco.mj_step1(model, data)  # the contacts of the new state
    own = model.body_rootid[model.geom_bodyid] == model.body(OBJECT).id
    for pair, distance in zip(data.contact.geom, data.contact.dist, strict=True):
        if own[pair].sum() == 1:
            name = model.geom(pair[~own[pair]][0]).name
            depths[name] = max(-distance, depths.get(name, -np.inf))
    return depths
