"""Evaluations during training.

An evaluation is a long sequence of steps of a few worlds, which is all latency on a GPU. So there
it runs in the background, on the host's cores and engine, and the device goes on training.
"""

import copy
import dataclasses
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from rlpipe.config.validate import updated
from rlpipe.evaluate.episodes import Player
from rlpipe.physics.traits import HOST_ENGINE
from rlpipe.runs.metrics import Row, append_row
from rlpipe.training.session import Session


class Evaluator:
    """It also logs the rows, since those after an evaluation wait for its scores."""

    def __init__(self, session: Session) -> None:
        self.session, config = session, session.config
        wish = config.eval.background
        self.background = (
            (config.device == "gpu" and not config.task.make) if wish is None else wish
        )
        self.pool = ThreadPoolExecutor(1)
        self.pending: tuple[Future[dict[str, float]], Session] | None = None
        self.rows: list[Row] = []

    @property
    def ready(self) -> bool:
        return bool(self.pending and self.pending[0].done())

    def score(self, row: Row, forced: bool = False) -> None:
        """If an evaluation is due, add its scores to the row, now or in `collect`."""
        session, config = self.session, self.session.config
        due = config.eval.every and not session.step // config.batch_steps % config.eval.every
        if not (due or forced):
            return
        if not self.background:
            row |= _named(session.evaluate().scores)
            return
        self.collect()
        then = dataclasses.replace(session, notes=copy.deepcopy(session.notes))
        self.pending = self.pool.submit(self._on_host, session.weights()), then

    def log(self, row: Row) -> None:
        self.rows.append(row)
        if not self.pending:
            self.flush()

    def collect(self) -> Row:
        """Wait for the evaluation under way, and save its state if that is the best so far."""
        if not self.pending:
            return {}
        (future, then), self.pending = self.pending, None
        self.session.heartbeat.enter("evaluate")
        scores, notes = future.result(), self.session.notes
        self.rows[0] |= _named(scores)
        self.flush()
        best = notes["best_score"]
        (better,) = then.devices.agree(best is None or scores["return"] > best)
        if better and not then.notes["bad_streak"]:
            for kept in (notes, then.notes):
                kept |= {"best_score": scores["return"], "best_step": then.step}
            then.save()
        return _named(scores)

    def flush(self) -> None:
        rows, self.rows = self.rows, []
        for row in rows if self.session.devices.leads else []:
            append_row(self.session.folder.metrics_file, row)

    def _on_host(self, weights: Any) -> dict[str, float]:
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            return self._player.evaluate(weights).scores

    @cached_property
    def _player(self) -> Player:
        config = updated(self.session.config, {"physics.engine": HOST_ENGINE})
        host = Mesh(np.array(jax.local_devices(backend="cpu")[:1]), ("worlds",))
        return self.session.make_player(config, host)


def _named(scores: dict[str, float]) -> Row:
    return {f"eval/{name}": score for name, score in scores.items()}
