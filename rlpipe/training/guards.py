"""The checks that follow every iteration: bad numbers, full buffers and a drifting carry."""

import functools
import shlex
import shutil
from typing import Any

import jax
import numpy as np

from rlpipe.diagnose import carry, nans
from rlpipe.diagnose.incidents import file_incident, incident_folder
from rlpipe.env.faults import limit_of
from rlpipe.errors import RunFailed
from rlpipe.physics.traits import ENGINES
from rlpipe.ppo.rollout import Transition
from rlpipe.ppo.update import checked_names
from rlpipe.render.clips import save_clip
from rlpipe.runs import checkpoints
from rlpipe.runs.metrics import Row
from rlpipe.runs.pulse import RENDER
from rlpipe.training.iteration import TrainState
from rlpipe.training.session import Session
from rlpipe.training.snapshot import to_arrays


class NumberGuards:
    def __init__(self, session: Session) -> None:
        self.session, self.config = session, session.config
        self.earlier: Any = None  # the steps of the rollout before, as evidence
        self.told: set[str] = set()

    def inspect(self, before: TrainState, rollout: Transition, row: Row) -> None:
        """`before` is the state that the iteration began with."""
        session, guards = self.session, self.config.guards
        first_bad, source = int(row.pop("first_bad")), None
        if row["guard/bad_steps"]:
            source = self._bad_world(before, rollout, row)
        elif row["guard/rejected_update"]:
            source = checked_names(before.learner.params)[first_bad]
            summary = f"{source} was not finite in the update that ended at step {session.step:,}."
            self._file_nan(before, source, summary + " The update was rejected.", in_update=True)
        self.earlier = (rollout.trace, rollout.action, rollout.outcome.done)
        if source and self.config.debug.stop_on_nan:
            raise RunFailed(f"debug=nan stops at the first bad value: {source}.")
        often = row["guard/bad_steps"] > guards.max_bad_share * rollout.outcome.done.size
        streak = session.notes["bad_streak"] + 1 if often or row["guard/rejected_update"] else 0
        session.notes["bad_streak"] = streak
        if streak >= guards.patience:
            raise RunFailed(
                f"Bad values in {streak} iterations in a row (guards.patience), the latest in "
                f"{source}. None reached the policy or a checkpoint. Mend the cause and resume."
            )
        if row["guard/overflows"] and "overflow" not in self.told:
            self._overflow(int(row["guard/overflows"]))
        limit = carry.tolerance(self.config.xla.matmul_precision)
        if "guard/carry_error" in row and (
            self.config.debug.carry or row["guard/carry_error"] > limit
        ):
            self._compare_carries(before, rollout, limit)

    def _bad_world(self, before: TrainState, rollout: Transition, row: Row) -> str:
        session, arena = self.session, self.session.trainer.arena
        culprit = nans.first_culprit(arena.env, session.devices.to_host(rollout.outcome.fault))
        world = culprit.row // arena.learners
        at = session.step - (self.config.rollout_steps - culprit.time - 1) * self.config.worlds
        limit = limit_of(culprit.quantity, self.config.guards)
        summary = f"{culprit.source} was {culprit.value:g}"
        summary += f", beyond the limit of {limit:g}," if np.isfinite(culprit.value) else ""
        summary += (
            f" in world {world} at step {at:,}. {row['guard/bad_steps']:.0f} steps of this "
            "iteration were bad; their worlds were reset and kept out of the update."
        )
        if self._is_news(culprit.source):
            steps = [self.earlier, (rollout.trace, rollout.action, rollout.outcome.done)]
            steps = session.devices.to_host([part for part in steps if part])
            trace, action, done = jax.tree.map(lambda *parts: np.concatenate(parts), *steps)
            end = len(done) - self.config.rollout_steps + culprit.time
            start = 1 + max(np.flatnonzero(done[:end, culprit.row]), default=-1)
            history = {name: values[start : end + 1, world] for name, values in trace.items()}
            if session.devices.leads:
                path = incident_folder(session.folder, "nan", session.step)
                nans.save_history(
                    path, arena.env, history | {"action": action[start : end + 1, culprit.row]}
                )
                save_clip(
                    path / "world", self.config, np.nan_to_num(history["qpos"]), {}, speed=0.25
                )
                session.pulse.send(RENDER)
        facts = {"world": world, "at_step": at, "value": str(culprit.value), "in_update": False}
        self._file_nan(before, culprit.source, summary, **facts)
        return culprit.source

    def _is_news(self, source: str) -> bool:
        room = self.session.notes["nan_incidents"] < self.config.guards.max_incidents
        return self.config.debug.stop_on_nan or (room and source.partition("[")[0] not in self.told)

    def _file_nan(self, before: TrainState, source: str, summary: str, **facts: Any) -> None:
        session = self.session
        if not self._is_news(source):
            return
        self.told.add(source.partition("[")[0])
        session.notes["nan_incidents"] += 1
        arrays = to_arrays(session.devices.to_host(before))
        if not session.devices.leads:
            return
        path = incident_folder(session.folder, "nan", session.step)
        session.saver.wait()
        shutil.rmtree(path / "before", ignore_errors=True)
        checkpoints.write(
            path / "before", session.step - self.config.batch_steps, arrays, session.notes
        )
        details = ["`before/` holds the whole training state from just before this iteration."]
        if not facts["in_update"]:
            details.append(
                "`history.npz` and `world.mp4` (at quarter speed) show the world's last steps."
            )
        if source.startswith("physics."):
            details.append(
                "The simulation diverged. The usual causes are a time step too long for the gains "
                "or contacts (raise `robot.substeps`, lower `robot.kp`), too few "
                "`robot.solver_iterations`, or an event that sets an impossible state."
            )
        command = f"replay {session.folder.argument} {shlex.quote(f'incident={path.name}')}"
        file_incident(
            session.folder, "nan", session.step, source, summary, details, command, **facts
        )

    def _overflow(self, count: int) -> None:
        session = self.session
        self.told.add("overflow")
        model, physics = session.trainer.arena.env.scene.model, self.config.physics
        fix = ENGINES[physics.engine].overflow_fix(model, physics)
        if session.devices.leads:
            file_incident(
                session.folder,
                "memory",
                session.step,
                "physics: contact or constraint overflow",
                f"The engine's buffers overflowed in {count} steps, which lost contacts or "
                "constraints. Training goes on, and `guard/overflows` counts such steps.",
                [],
                f"{session.folder.argument} {fix}",
            )

    @functools.cached_property
    def _recompute(self) -> Any:
        networks = self.session.trainer.networks
        return jax.jit(functools.partial(carry.recompute, networks, self.config.ppo.minibatches))

    def _compare_carries(self, before: TrainState, rollout: Transition, limit: float) -> None:
        session = self.session
        pairs = self._recompute(before.learner.policy, rollout)
        pairs, done = session.devices.to_host((pairs, rollout.outcome.done))
        found = carry.first_mismatch(pairs, done, limit)
        if found is None:
            return
        source = f"{self.config.network.actor.target}: {found.what}[{found.element}]"
        summary = (
            f"{source} differs first at step {found.time} of the rollout, in world {found.row}"
            f"{', right after a reset' if found.after_reset else ''}: {found.acting:.6g} when "
            f"acting, {found.learning:.6g} when learning."
        )
        details = [
            "PPO would learn from actions that the policy never took. The module's `unroll` must "
            "match its `__call__` step for step and zero the carry after `done`, and neither may "
            "mix rows. Without an `unroll`, rlpipe makes a correct one from `__call__`."
        ]
        if session.devices.leads:
            command = f"{session.folder.argument} debug=carry"
            file_incident(
                session.folder,
                "carry",
                session.step,
                source,
                summary,
                details,
                command,
                **found._asdict(),
            )
        raise RunFailed("The network's carry differs between acting and learning.")
