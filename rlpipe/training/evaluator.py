"""Evaluations during training, and the choice of the best checkpoint.

An evaluation takes many steps in a few worlds, so on a GPU it is bound by latency. A GPU run
therefore evaluates in the background, on the host's cores and engine, while training continues.
"""

import copy
import dataclasses
import functools
import logging
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple

from rlpipe.config.schema import Evaluation
from rlpipe.env.terms import no_breakpoints
from rlpipe.evaluate.background import HostPlayer
from rlpipe.evaluate.episodes import VALIDATION, Player, Result, Starts
from rlpipe.runs.metrics import Row, append_row
from rlpipe.training.session import Session

log = logging.getLogger(__name__)


class Pending(NamedTuple):
    """An evaluation in the background."""

    result: Future[Result]
    evaluated: Session  # a copy of the session at the evaluated step
    row: Row
    submitted: float  # time.monotonic()


class Evaluator:
    """Runs the evaluations of one start of a run, and writes metrics.jsonl in step order.

    Rows wait in memory until the evaluations before them have their scores.
    """

    def __init__(
        self,
        session: Session,
        settings: Evaluation,
        patience_s: float,
        make_player: Callable[[], Player],
        host: HostPlayer | None,
    ) -> None:
        """With a `host`, evaluations run there, and training waits only after `patience_s`.

        Without one, `make_player` is called for the first evaluation.
        """
        self.session, self.settings, self.patience_s = session, settings, patience_s
        self.player, self.host = functools.cache(make_player), host
        self.pending, self.rows = deque[Pending](), deque[Row]()
        self.logged_step, self.has_skipped = session.step, False

    @property
    def is_due(self) -> bool:
        """Whether `eval.every` asks for an evaluation of the latest iteration."""
        iteration = self.session.step // self.session.budget.batch_steps
        return bool(self.settings.every) and iteration % self.settings.every == 0

    def evaluate(self, starts: Starts) -> Result:
        """Evaluate the current policy, and wait for the result."""
        self.session.heartbeat.enter("evaluate")
        if self.host:
            return self.host.submit(self.session.weights(), starts).result()
        with no_breakpoints():
            return self.player().evaluate(self.session.weights(), starts)

    def validate(self) -> Row:
        """Score the current policy on the validation episodes, and note a new best score."""
        return self._note_score(self.session, self.evaluate(VALIDATION))

    def start(self, row: Row, required: bool = False) -> None:
        """Start a background evaluation, whose scores `collect` adds to the row.

        Unless it is `required`, it is skipped while the host is far behind.
        """
        assert self.host
        session = self.session
        # Each pending evaluation holds a training state, which a replay buffer makes large.
        max_pending = 8 if session.state.experience.buffer is None else 2
        if len(self.pending) >= max_pending and not required:
            if not self.has_skipped:
                log.info(
                    "The host cannot keep up with the evaluations, so some are left out. "
                    "For all of them, raise eval.every or lower eval.episodes."
                )
            self.has_skipped = True
            return
        evaluated = dataclasses.replace(session, notes=copy.deepcopy(session.notes))
        result = self.host.submit(session.weights(), VALIDATION)
        self.pending.append(Pending(result, evaluated, row, time.monotonic()))

    def log(self, row: Row) -> None:
        """Write an iteration's row, now or once the scores before it are in."""
        self.rows.append(row)
        self._write()

    def collect(self, wait: bool = False) -> Row:
        """Collect the finished evaluations, or with `wait`, all. Returns the latest scores.

        A checkpoint must never be ahead of metrics.jsonl, so the loop saves none while rows wait.
        Instead, the evaluated state is saved here, if it is the best or a checkpoint is due.
        """
        session, scores = self.session, Row()
        while self.pending and (wait or not session.devices.agree(self._oldest_is_running())[0]):
            result, evaluated, row, _ = self.pending[0]
            session.heartbeat.enter("evaluate")
            scores = self._note_score(evaluated, result.result())
            row |= scores
            self.pending.popleft()
            self._write()
            is_best = evaluated.notes["best_step"] == evaluated.step
            if session.devices.agree(session.saver.due or is_best)[0]:
                evaluated.save()
                session.saved_step = max(evaluated.saved_step or 0, session.saved_step or 0) or None
        return scores

    def close(self) -> None:
        """Write the rows that still wait, and end the background process."""
        self.pending.clear()
        self._write()
        if self.host:
            self.host.close()

    def _oldest_is_running(self) -> bool:
        """Whether the oldest evaluation is unfinished, and younger than `patience_s`."""
        oldest = self.pending[0]
        return not oldest.result.done() and time.monotonic() - oldest.submitted < self.patience_s

    def _note_score(self, evaluated: Session, result: Result) -> Row:
        """Update the best score in the notes, and return the scores as metrics."""
        notes, score = self.session.notes, result.scores["return"]
        # A GPU's scores may differ between ranks, which must all take the same decision.
        (better,) = evaluated.devices.agree(
            notes["best_score"] is None or score > notes["best_score"]
        )
        if better and not evaluated.notes["bad_streak"]:
            notes |= {"best_score": score, "best_step": evaluated.step}
        evaluated.notes |= {key: notes[key] for key in ("best_score", "best_step")}
        return {f"eval/{name}": value for name, value in result.scores.items()}

    def _write(self) -> None:
        """Write the rows that precede the oldest pending evaluation."""
        while self.rows and not (
            self.pending and self.rows[0]["step"] >= self.pending[0].evaluated.step
        ):
            row = self.rows.popleft()
            self.logged_step = int(row["step"])
            if self.session.devices.leads:
                append_row(self.session.folder.metrics_file, row)
