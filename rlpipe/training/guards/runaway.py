"""The guard against a value loss that diverges but stays finite."""

import math

from rlpipe.diagnose.incidents import file_incident, incident_folder
from rlpipe.runs.metrics import Row, read_rows
from rlpipe.tracking.plots import panels, series
from rlpipe.training.session import Session

LOSS = "loss/value"


class RunawayGuard:
    """Files an incident when the value loss exceeds `factor` times its first value."""

    def __init__(self, session: Session, factor: float | None) -> None:
        self.session, self.factor = session, factor

    def inspect(self, row: Row) -> None:
        """Check one iteration's row. The incident is filed once, until the task is changed."""
        session, notes, loss = self.session, self.session.notes, row.get(LOSS, math.nan)
        if self.factor is None or not math.isfinite(loss) or notes.get("ran_away"):
            return
        first = notes.setdefault("first_value_loss", loss)
        # With sparse rewards the first loss is near zero, so it counts as at least 1.
        notes["ran_away"] = loss > self.factor * max(first, 1)
        if notes["ran_away"] and session.devices.leads:
            self._report(first, row)

    def _report(self, first: float, row: Row) -> None:
        session, folder = self.session, self.session.folder
        rows = [*read_rows(folder.metrics_file), row]
        keys = [LOSS, "reward/total", "episode/length"]
        figure, axes = panels(keys, "environment steps")
        for axis, key in zip(axes, keys, strict=True):
            axis.plot(*series(rows, key))
        axes[0].set_yscale("log")
        figure.savefig(incident_folder(folder, "runaway", session.step) / "metrics.png", dpi=80)
        summary = (
            f"{LOSS} has run away, from {first:.3g} to {row[LOSS]:.3g} by step {session.step:,}. "
            "Training continues, but its advantages are unreliable."
        )
        causes = (
            "The usual causes: episodes shorter than the discount's horizon, so that time-outs "
            "bootstrap from values that the critic never learns; an unbounded reward term, which "
            f"`reward/TERM` shows; or updates that are too large, which call for "
            f"{session.trainer.hooks.instability_advice}."
        )
        command = f"{folder.argument} debug=collapse"
        file_incident(folder, "runaway", session.step, LOSS, summary, [causes], command)
