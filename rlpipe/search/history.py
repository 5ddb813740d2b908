"""A study's figure: optimisation history, intermediate scores and parameter importances."""

import io

import numpy as np

from rlpipe.runs.study import Study, StudyTrial
from rlpipe.tracking.plots import panels, plain

STYLES = {"finished": ("o", "C0"), "pruned": ("v", "0.6"), "failed": ("x", "C3")}
SHOWN = 9  # the most important keys of the space get a panel each


def draw(study: Study, trials: list[StudyTrial], importances: dict[str, float]) -> bytes:
    """Draw the figure as a PNG. Failed trials are plotted at the worst score."""
    search, space = study.record.search, study.record.space
    keys = sorted(space, key=lambda key: -importances.get(key, 0))[:SHOWN]
    figure, axes = panels(["history", "at each check", "importance", *keys], "")
    history, checks, weights, *slices = axes
    higher, winner = search.direction == "maximize", study.winner(trials)
    worst = (min if higher else max)((t.value for t in trials if t.value is not None), default=0)
    for state, (marker, colour) in STYLES.items():
        own = [trial for trial in trials if trial.state == state]
        scores = [worst if trial.value is None else trial.value for trial in own]
        history.plot([t.number for t in own], scores, marker, color=colour, ms=4, label=state)
        for axis, key in zip(slices, keys, strict=True):
            choices = space[key].choices
            places = [choices.index(str(t.params[key])) if choices else t.params[key] for t in own]
            axis.plot(places, scores, marker, color=colour, ms=4)
        for trial in own:
            course = trial.reports | ({search.checks: trial.value} if state == "finished" else {})
            shares = np.array(list(course)) / search.checks
            shade, width = ("C1", 2) if trial is winner else (colour, 0.7)
            checks.plot(shares, np.array([*course.values()]), ".-", color=shade, lw=width, ms=2)
    finished = [trial for trial in trials if trial.state == "finished"]
    best = (np.maximum if higher else np.minimum).accumulate([t.value or 0 for t in finished])
    history.step([t.number for t in finished], best, "C1", where="post", label="best so far")
    history.set(xlabel="trial", ylabel=plain(search.metric))
    history.locator_params(axis="x", integer=True)
    history.legend(fontsize=8)
    checks.set(xlabel="share of total_steps", xlim=(0, 1))
    weights.barh([plain(key) for key in importances][::-1], [*importances.values()][::-1])
    weights.set(xlabel="share" if importances else "needs at least four ended trials")
    for axis, key in zip(slices, keys, strict=True):
        if choices := space[key].choices:
            axis.set_xticks(range(len(choices)), [plain(choice[-20:]) for choice in choices])
        elif space[key].log and space[key].high > 20 * space[key].low:  # else its labels overlap
            axis.set_xscale("log")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=100)
    return picture.getvalue()
