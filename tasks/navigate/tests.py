"""The test of navigation in plain MuJoCo."""

import numpy as np

from rlpipe.evaluate.plain import Export
from rlpipe.evaluate.task_tests import Outcome, too_few_successes
from rlpipe.tasks.navigate import GOAL_ROOM, pillars_of
from rlpipe.tasks.walking.tests import Walkers

ADVICE = "train longer (total_steps), or check in its own run how well task.policy walks."


def reach_goal(
    export: Export, episodes: int, radius: float, seconds: float = 20, enough: float = 0.9
) -> Outcome:
    """Test that the robot comes within `radius` m of a goal in time, without a fall.

    Goals lie within the task's range of distances, in any direction. The pillars stand within 1.5 m
    of the straight way there, and one of them on it. Also gives the mean time in s of a success,
    and the share of episodes in which the robot touches a pillar.
    """
    robots, rng = Walkers(export, episodes, drawn=()), np.random.default_rng(0)
    names, radii = pillars_of(export.task.scene)
    bodies, goals = [export.model.body(name) for name in names], np.zeros((episodes, 2), "f4")
    for goal, data in zip(goals, robots.data, strict=True):
        far, angle = rng.uniform(*export.ranges("goal", ["distance"])[0]), rng.uniform(0, 2 * np.pi)
        turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        goal[:] = [far, 0] @ turn
        for index, (body, size) in enumerate(zip(bodies, radii, strict=True)):
            place = np.array([far / 2, 0.0])
            while index and (np.linalg.norm(place - [far, 0]) < GOAL_ROOM + size or not place[1]):
                place = rng.uniform([1, -1.5], [6, 1.5])
            data.mocap_pos[body.mocapid[0], :2] = place @ turn
    robots.commands["goal"] = goals
    arrived_s, touched = np.full(episodes, np.nan), np.zeros(episodes, bool)
    solid = [export.model.geom(name).id for name in names]
    for step in range(1, round(seconds / export.control_dt) + 1):
        robots.step()
        touched |= [np.isin(data.contact.geom, solid).any() for data in robots.data]
        robots.running &= ~(robots.fallen | robots.diverged)
        there = robots.running & (np.linalg.norm(robots.places - goals, axis=1) < radius)
        arrived_s[there], robots.running[there] = step * export.control_dt, False
        if not robots.running.any():
            break
    reached = ~np.isnan(arrived_s)
    figures = {
        "success": reached.mean(),
        "seconds": arrived_s[reached].mean() if reached.any() else np.nan,
        "falls": int(np.sum(~reached & ~robots.running)),
        "touches": touched.mean(),
    }
    taken = f", in {figures['seconds']:.1f} s on average" if reached.any() else ""
    summary = (
        f"success {reached.mean():.0%}{taken}; falls {figures['falls']} of {episodes}; touches a "
        f"pillar in {touched.mean():.0%}"
    )
    return Outcome(
        figures, summary, too_few_successes(reached.mean(), "reaches the goal", ADVICE, enough)
    )
