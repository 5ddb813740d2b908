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
from rlpipe.env.curricula import final_knobs
from rlpipe.physics.traits import HOST_ENGINE
from rlpipe.runs.metrics import Row, append_row
from rlpipe.training.arena import Context
from rlpipe.training.assemble import make_env
from rlpipe.training.evaluation import Player, evaluation_arena
from rlpipe.training.league import League
from rlpipe.training.session import Session


class Evaluator:
    """It also logs the rows, since those after an evaluation wait for its scores."""

    def __init__(self, session: Session) -> None:
        self.session, config = session, session.config
        wish = config.eval.background
        self.background = config.device == "gpu" if wish is None else wish
        self.pool = ThreadPoolExecutor(1)
        self.pending: tuple[Future[dict[str, float]], Session] | None = None
        self.rows: list[Row] = []

    @property
    def ready(self) -> bool:
        return bool(self.pending and self.pending[0].done())

    def score(self, row: Row) -> None:
        """If an evaluation is due, add its scores to the row, now or in `collect`."""
        session, config = self.session, self.session.config
        if not config.eval.every or session.step // config.batch_steps % config.eval.every:
            return
        if not self.background:
            row |= _named(session.evaluate().scores)
            return
        self.collect()
        then = dataclasses.replace(session, notes=copy.deepcopy(session.notes))
        policy = jax.device_get(session.state.learner.policy)
        self.pending = self.pool.submit(self._on_host, policy), then

    def log(self, row: Row) -> None:
        self.rows.append(row)
        if not self.pending:
            self.flush()

    def collect(self) -> Row:
        """Wait for the evaluation under way, and save its state if that is the best so far."""
        if not self.pending:
            return {}
        (future, then), self.pending = self.pending, None
        self.session.pulse.enter("evaluate")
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

    def _on_host(self, policy: Any) -> dict[str, float]:
        config, rival = self.session.config, self.session.trainer.rival
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            context = Context(final_knobs(config.task), League.of(rival, 1) if rival else None)
            return self._player.evaluate(config.eval.episodes, policy, context).scores

    @cached_property
    def _player(self) -> Player:
        trainer = self.session.trainer
        config = updated(self.session.config, {"physics.engine": HOST_ENGINE})
        host = Mesh(np.array(jax.local_devices(backend="cpu")[:1]), ("worlds",))
        env = make_env(config, self.session.folder.model, host)
        rival = trainer.arena.rival if trainer.rival else None
        return Player(evaluation_arena(config, env, rival), trainer.networks, HOST_ENGINE)


def _named(scores: dict[str, float]) -> Row:
    return {f"eval/{name}": score for name, score in scores.items()}
