"""A run's part in a study: it scores itself at each check, and asks whether to go on.

The worker decides, from the other trials' folders. So pruning needs no server and no launcher.
"""

from statistics import fmean

from rlpipe.errors import UserError, suggest
from rlpipe.runs.metrics import Row, read_rows
from rlpipe.runs.report import RunReport
from rlpipe.runs.study import Study
from rlpipe.training.session import Session

EVALUATED = "eval/"
SCORES = ("return", "return_std", "length", "terminated", "faults")


class Pruning:
    """It does nothing for a run that is no trial of a study, or one whose outcome is settled."""

    def __init__(self, session: Session) -> None:
        self.session, status = session, session.folder.status()
        self.trial = None if status.get("outcome") else status.get("trial")
        self.study = Study.at(session.folder.path.parent) if self.trial else None

    @property
    def is_due(self) -> bool:
        """Whether the latest iteration has passed a check. The last one is the run's end."""
        session, first_seed = self.session, self.trial and not self.trial["seed"]
        passed = self._checks(session.step) > self._checks(
            session.step - session.config.batch_steps
        )
        return bool(first_seed and passed and session.step < session.config.steps)

    @property
    def needs_evaluation(self) -> bool:
        """Whether the latest iteration's row must get an evaluation's scores."""
        return bool(
            self.study and self.is_due and self.study.record.search.metric.startswith(EVALUATED)
        )

    def require_metric(self, row: Row) -> None:
        """Stop the whole study at once if it is after a metric that the run will never log."""
        if not self.study or (metric := self.study.record.search.metric) in row:
            return
        names = self.session.trainer.env.names
        scores = (*SCORES, *names.metrics, *(f"ended_{cause}" for cause in names.causes))
        if metric not in (known := [*row, *(EVALUATED + name for name in scores)]):
            self.session.folder.update_status(stops_study=True)
            raise UserError(f"search.metric={metric}: no such metric. {suggest(metric, known)}")

    def report(self) -> bool:
        """Note the score of this check, once its row is logged. Gives whether to prune the run."""
        from rlpipe.search.optimizer import should_prune

        assert self.study and self.trial
        folder, passed = self.session.folder, self._checks(self.session.step)
        if (score := self._score()) is None:
            return False
        earlier = folder.status().get("reports", {})
        first = self._checks(self.session.step - self.session.config.batch_steps) + 1
        reports = {check: value for check, value in earlier.items() if int(check) < first}
        folder.update_status(reports=reports | {str(n): score for n in range(first, passed + 1)})
        return should_prune(self.study.record, self.study.trials(), self.trial["number"])

    def conclude(self, state: str) -> None:
        """Record the outcome, "finished" or "pruned", once the run is saved."""
        if not self.study:
            return
        folder, step, metric = (
            self.session.folder,
            self.session.step,
            self.study.record.search.metric,
        )
        final = RunReport(folder).final_row if state == "finished" else None
        if (score := (final or {}).get(metric, self._score())) is None:
            folder.update_status(outcome={"state": "failed", "step": step})
            folder.say(f"The study counts this run as failed: it never logged {metric}.")
        else:
            folder.update_status(
                outcome={"state": state, "value": score, "step": step}, state=state
            )

    def _checks(self, step: int) -> int:
        return (
            step * self.study.record.search.checks // self.session.config.steps if self.study else 0
        )

    def _score(self) -> float | None:
        """The latest evaluation, or else the metric's mean since about the check before."""
        assert self.study
        search, session = self.study.record.search, self.session
        rows = [row for row in read_rows(session.folder.metrics_file) if search.metric in row]
        since = session.step - session.config.steps / search.checks
        recent = (
            [] if search.metric.startswith(EVALUATED) else [r for r in rows if r["step"] > since]
        )
        return fmean(row[search.metric] for row in recent or rows[-1:]) if rows else None
