"""Pruning inside the worker: a trial reports its score at each check, and may stop early.

The worker decides from the other trials' folders, so pruning needs no server and no launcher.
"""

from statistics import fmean

from rlpipe.errors import UserError, suggest
from rlpipe.runs.metrics import Row, read_rows
from rlpipe.runs.study import Study
from rlpipe.tracking.report import RunReport
from rlpipe.training.session import Session

EVALUATED = "eval/"
SCORES = ("return", "return_std", "length", "terminated", "faults")


class Pruning:
    """Early stopping for a study's trial. It does nothing in other runs or ended trials."""

    def __init__(self, session: Session) -> None:
        self.session, status = session, session.folder.status()
        self.trial = None if status.get("outcome") else status.get("trial")
        self.study = Study.at(session.folder.path.parent) if self.trial else None
        self.checked_step, self.pruned = session.step, False

    @property
    def needs_evaluation(self) -> bool:
        """Whether the latest iteration's row must get an evaluation's scores."""
        evaluated = self.study and self.study.record.search.metric.startswith(EVALUATED)
        return bool(evaluated) and self._passes_check(self.session.step)

    def check(self, logged_step: int) -> bool:
        """Report the score at each check up to `logged_step`. Returns whether to prune the run."""
        devices, batch = self.session.devices, self.session.budget.batch_steps
        steps = range(self.checked_step + batch, logged_step + 1, batch)
        self.checked_step = logged_step
        for step in filter(self._passes_check, steps):
            if not self.pruned:
                (prune,) = devices.agree(devices.leads and self._report(step))
                self.pruned = prune and self.session.step < self.session.budget.total_steps
        return self.pruned

    def require_metric(self, row: Row) -> None:
        """Raise UserError, and stop the study, if the run will never log the study's metric."""
        if not self.study or (metric := self.study.record.search.metric) in row:
            return
        names = self.session.trainer.env.names
        scores = (*SCORES, *names.metrics, *(f"ended_{cause}" for cause in names.causes))
        if metric not in (known := [*row, *(EVALUATED + name for name in scores)]):
            self.session.folder.update_status(stops_study=True)
            raise UserError(f"search.metric={metric}: no such metric. {suggest(metric, known)}")

    def conclude(self, state: str) -> None:
        """Record the outcome, "finished" or "pruned", once the run is saved."""
        if not self.study:
            return
        folder, step = self.session.folder, self.session.step
        metric = self.study.record.search.metric
        final = RunReport(folder).final_row if state == "finished" else None
        if (score := (final or {}).get(metric, self._score(step))) is None:
            folder.update_status(outcome={"state": "failed", "step": step})
            folder.say(f"The study counts this run as failed: it never logged {metric}.")
        else:
            outcome = {"state": state, "value": score, "step": step}
            folder.update_status(outcome=outcome, state=state)

    def _passes_check(self, step: int) -> bool:
        """Whether the iteration that ends at `step` has a pruning check. Only seed 0 has any."""
        budget, first_seed = self.session.budget, self.trial and not self.trial["seed"]
        passed = self._checks(step) > self._checks(step - budget.batch_steps)
        return bool(first_seed and passed and step < budget.total_steps)

    def _report(self, step: int) -> bool:
        """Store the score at `step` in status.json. Returns whether to prune the run."""
        from rlpipe.search.optimizer import should_prune

        assert self.study and self.trial
        folder, passed = self.session.folder, self._checks(step)
        if (score := self._score(step)) is None:
            return False
        earlier = folder.status().get("reports", {})
        first = self._checks(step - self.session.budget.batch_steps) + 1
        reports = {check: value for check, value in earlier.items() if int(check) < first}
        folder.update_status(reports=reports | {str(n): score for n in range(first, passed + 1)})
        return should_prune(self.study.record, self.study.trials(), self.trial["number"])

    def _checks(self, step: int) -> int:
        """The number of checks up to `step`."""
        checks = self.study.record.search.checks if self.study else 0
        return step * checks // self.session.budget.total_steps

    def _score(self, step: int) -> float | None:
        """The latest evaluation up to `step`, or a training metric's mean since the last check."""
        assert self.study
        search, session = self.study.record.search, self.session
        logged = read_rows(session.folder.metrics_file)
        rows = [row for row in logged if search.metric in row and row["step"] <= step]
        since = step - session.budget.total_steps / search.checks
        recent = [row for row in rows if row["step"] > since]
        if search.metric.startswith(EVALUATED) or not recent:
            recent = rows[-1:]
        return fmean(row[search.metric] for row in recent) if recent else None
