"""Watching the return for a collapse, and rolling back from one."""

import math
import shlex
from collections import deque

from rlpipe.config.schema import Guards
from rlpipe.diagnose import collapse
from rlpipe.diagnose.incidents import file_incident, incident_folder
from rlpipe.learn.hooks import Hooks
from rlpipe.runs import checkpoints
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.runs.metrics import Row, read_rows
from rlpipe.training.session import Session
from rlpipe.trees import from_arrays


class CollapseGuard:
    """Detects a collapse of the return, reports it, and rolls back to the best checkpoint.

    It reads only logged rows and the checkpoint's notes, so resuming changes no decision.
    """

    def __init__(self, session: Session, guards: Guards) -> None:
        self.session, self.budget, self.guards = session, session.budget, guards
        episode = session.trainer.env.episode_steps
        self.lag = math.ceil(episode / self.budget.rollout_steps)  # iterations in an episode
        self.full_episodes = self.budget.batch_steps / episode
        self.rows: deque[Row] = deque(read_rows(session.folder.metrics_file), 2 * self.lag + 40)

    def inspect(self, row: Row) -> None:
        """Check one iteration's row."""
        notes, share = self.session.notes, self.guards.collapse_drop
        self.rows.append({key: value for key, value in row.items() if math.isfinite(value)})
        # For one episode's length after a start or a rollback, the returns come from episodes
        # that ended early, or that began under the previous policy.
        settled = notes["watch_from"] + self.lag * self.budget.batch_steps
        watched = [row for row in self.rows if row["step"] > settled]
        if row["episode/count"]:
            known = notes["lowest_return"]
            notes["lowest_return"] = min(row[collapse.RETURN], math.inf if known is None else known)
        if share is None:
            return
        drop = None
        if notes["lowest_return"] is not None:
            drop = collapse.find_drop(watched, notes["lowest_return"], share, self.full_episodes)
        drop = drop or self._drop_from_warm_start(row, share)
        (found,) = self.session.devices.agree(drop is not None)
        if found:
            self._respond(drop)

    def rescue(self, row: Row) -> bool:
        """Roll back networks that produce NaNs, if a rollback is left. Returns whether it did."""
        notes = self.session.notes
        if notes["best_score"] is None or notes["rollbacks"] >= self.guards.rollbacks:
            return False
        now = row[collapse.RETURN] if row["episode/count"] else 0
        return self._respond(collapse.Drop(notes["best_step"], notes["best_score"], now))

    def _drop_from_warm_start(self, row: Row, share: float) -> collapse.Drop | None:
        """A fall of `eval/return` below the warm start's, which may precede any episode's end."""
        notes = self.session.notes
        best, now = notes["best_score"], row.get("eval/return", math.inf)
        if notes["best_step"] == notes["watch_from"] == 0 and now < best - share * abs(best):
            return collapse.Drop(0, best, now)
        return None

    def _respond(self, drop: collapse.Drop | None) -> bool:
        """Report a drop, and roll back if that is possible. Returns whether it rolled back."""
        session, guards, notes = self.session, self.guards, self.session.notes
        notes["watch_from"] = session.step
        session.saver.wait()
        session.devices.agree(True)  # a barrier: rank 0 has written the best checkpoint
        best = session.folder.checkpoints / str(notes["best_step"])
        (missing,) = session.devices.agree(not best.exists())
        roll_back = not missing and notes["rollbacks"] < guards.rollbacks
        if session.devices.leads and drop:
            self._report(drop, roll_back)
        if roll_back:
            notes["rollbacks"] += 1
            state = session.devices.to_host(session.state)
            learner = from_arrays(state.learner, Checkpoint.verified(best).arrays(), "learner.")
            hooks = session.trainer.hooks
            learner = hooks.rolled_back(learner, state.learner, guards.rollback_lr)
            session.state = session.devices.place(state.replace(learner=learner))
        return roll_back

    def _report(self, drop: collapse.Drop, roll_back: bool) -> None:
        session, notes, rows = self.session, self.session.notes, list(self.rows)
        folder, hooks = session.folder, session.trainer.hooks
        since = drop.peak_step - (self.lag + 3) * self.budget.batch_steps
        moves = collapse.what_moved(rows, since, hooks.watched)
        path = incident_folder(folder, "collapse", session.step)
        collapse.plot_moves(rows, moves, hooks.watched, path / "metrics.png")
        source = moves[0].key if moves else collapse.RETURN
        summary = (
            f"The return fell from {drop.peak:.4g} to {drop.now:.4g} by step {session.step:,}. "
        )
        summary += f"{source} moved first." if moves else "No other metric jumped before it."
        table = ["| step | metric | before | after |", "|---|---|---|---|"]
        table += [f"| {m.step:,} | {m.key} | {m.before:.3g} | {m.after:.3g} |" for m in moves[:12]]
        details = ["## What moved, in order", "\n".join(table)]
        command = f"{folder.argument} debug=collapse"
        earlier = [s for s in checkpoints.steps_in(folder.checkpoints) if s <= drop.peak_step]
        kept = [folder.checkpoints / str(step) for step in (notes["best_step"], *earlier[::-1])]
        if before := next((checkpoint for checkpoint in kept if checkpoint.exists()), None):
            checkpoints.copy(before, path / "before")
            details.append(f"`before/` has a copy of the checkpoint of step {int(before.name):,}.")
            start = shlex.quote(f"init_from={path / 'before'}")
            details.append(
                f"To start a new run from it, add `{start}` and {hooks.instability_advice}."
            )
            command += " guards.rollbacks=3"
        if roll_back:
            summary += f" Rolled back to the weights of step {notes['best_step']:,}"
            if type(hooks).rolled_back is Hooks.rolled_back:
                summary += ". This algorithm keeps its learning rate, whatever guards.rollback_lr."
            else:
                summary += f", with the learning rate times {self.guards.rollback_lr:g}."
        facts = {"moved": [move.key for move in moves], "rolled_back": roll_back}
        file_incident(folder, "collapse", session.step, source, summary, details, command, **facts)
