"""The guards against NaNs and extreme values, contact overflows, and a mismatched carry."""

import shlex
import shutil
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rlpipe.config.parts import EnvSettings, VideoSettings
from rlpipe.diagnose import nans
from rlpipe.diagnose.incidents import file_incident, incident_folder
from rlpipe.env.faults import limit_of
from rlpipe.errors import RunFailed
from rlpipe.learn.hooks import FIRST_BAD, Defect
from rlpipe.learn.rollout import Rollout
from rlpipe.physics.traits import ENGINES
from rlpipe.render.clips import save_clip
from rlpipe.runs import checkpoints
from rlpipe.runs.metrics import Row
from rlpipe.scene.scene import open_scene
from rlpipe.system.heartbeat import RENDER
from rlpipe.training.iteration import TrainState
from rlpipe.training.session import Session
from rlpipe.trees import to_arrays


class NumberGuards:
    """Files an incident for each new numerical fault, and ends the run if the faults persist."""

    def __init__(
        self,
        session: Session,
        environment: EnvSettings,
        video: VideoSettings,
        stop_on_nan: bool,
        rescue: Callable[[Row], bool],
    ) -> None:
        """`rescue` rolls diverged networks back, and returns whether it could."""
        self.session, self.budget, self.guards = session, session.budget, environment.guards
        self.environment, self.video = environment, video
        self.stop_on_nan, self.rescue = stop_on_nan, rescue
        self.earlier: Any = None  # the previous rollout's (trace, action, done), for incidents
        self.reported: set[str] = set()
        self.reported_overflows = 0  # the engine's flags, as a bit mask

    def inspect(self, before: TrainState, rollout: Rollout, row: Row) -> None:
        """Check one iteration. `before` is the state that it began with."""
        session, guards = self.session, self.guards
        first_bad, source = int(row.pop(FIRST_BAD)), None
        if row["guard/bad_steps"]:
            source = self._report_bad_world(before, rollout, row)
        elif row["guard/rejected_update"]:
            source = session.trainer.hooks.checked_names(before.learner)[first_bad]
            summary = f"{source} was not finite in the update that ended at step {session.step:,}."
            self._file_nan(before, source, summary + " The update was rejected.", in_update=True)
        self.earlier = (rollout.trace, rollout.action, rollout.done)
        if source and self.stop_on_nan:
            raise RunFailed(f"debug=nan stops at the first bad value: {source}.")
        too_many = row["guard/bad_steps"] > guards.max_bad_share * rollout.done.size
        streak = session.notes["bad_streak"] + 1 if too_many or row["guard/rejected_update"] else 0
        session.notes["bad_streak"] = streak
        from_networks = source and not source.startswith(("task.", "physics."))
        if streak >= guards.patience and from_networks and self.rescue(row):
            session.notes["bad_streak"] = 0
        elif streak >= guards.patience:
            raise RunFailed(
                f"Bad values in {streak} iterations in a row (guards.patience), the latest in "
                f"{source}. None reached the policy or a checkpoint. Fix the cause and resume."
            )
        if row["guard/overflows"]:
            self._report_overflow(int(row["guard/overflows"]), rollout)
        hooks, to_host = session.trainer.hooks, session.devices.to_host
        if defect := hooks.find_defect(before.learner, rollout, row, to_host):
            self._stop(defect)

    def _report_bad_world(self, before: TrainState, rollout: Rollout, row: Row) -> str:
        session, env = self.session, self.session.trainer.env
        culprit = nans.first_culprit(env, session.devices.to_host(rollout.info.fault))
        world = culprit.row * self.budget.worlds // env.num_envs
        at = session.step - (self.budget.rollout_steps - culprit.time - 1) * self.budget.worlds
        limit = limit_of(culprit.quantity, self.guards)
        summary = f"{culprit.source} was {culprit.value:g}"
        summary += f", beyond the limit of {limit:g}," if np.isfinite(culprit.value) else ""
        summary += (
            f" in world {world}, in the iteration that ended at step {session.step:,}. Of its "
            f"steps, {row['guard/bad_steps']:.0f} were bad; their worlds were reset and kept out "
            "of the update."
        )
        if advice := env.fault_advice(culprit.quantity):
            summary += f" {advice}"
        if self._should_report(culprit.source):
            self._save_history(rollout, culprit, world)
        facts = {"world": world, "at_step": at, "value": str(culprit.value), "in_update": False}
        self._file_nan(before, culprit.source, summary, **facts)
        return culprit.source

    def _save_history(self, rollout: Rollout, culprit: nans.Culprit, world: int) -> None:
        """Save the faulty world's latest steps, as arrays, a plot and a video."""
        session, env = self.session, self.session.trainer.env
        steps = [self.earlier, (rollout.trace, rollout.action, rollout.done)]
        steps = session.devices.to_host([part for part in steps if part])
        if not session.devices.leads:
            return
        trace, action, done = jax.tree.map(lambda *parts: np.concatenate(parts), *steps)
        end = len(done) - self.budget.rollout_steps + culprit.time
        start = 1 + max(np.flatnonzero(done[:end, culprit.row]), default=-1)
        history = {name: values[start : end + 1, world] for name, values in trace.items()}
        path = incident_folder(session.folder, "nan", session.step)
        nans.save_history(path, env, history | {"action": action[start : end + 1, culprit.row]})
        if env.scene:
            save_clip(path / "world", self.video, np.nan_to_num(history["qpos"]), {}, speed=0.25)
            session.heartbeat.send(RENDER)

    def _should_report(self, source: str) -> bool:
        room = self.session.notes["nan_incidents"] < self.guards.max_incidents
        return self.stop_on_nan or (room and source.partition("[")[0] not in self.reported)

    def _file_nan(self, before: TrainState, source: str, summary: str, **facts: Any) -> None:
        session = self.session
        if not self._should_report(source):
            return
        self.reported.add(source.partition("[")[0])
        session.notes["nan_incidents"] += 1
        # Only a fault in the update needs the replay buffer to be reproduced.
        state = before if facts["in_update"] else before.without_buffer
        arrays = to_arrays(session.devices.to_host(state))
        if not session.devices.leads:
            return
        path = incident_folder(session.folder, "nan", session.step)
        session.saver.wait()
        shutil.rmtree(path / "before", ignore_errors=True)
        checkpoints.write(
            path / "before", session.step - self.budget.batch_steps, arrays, session.notes
        )
        details = ["`before/` holds the whole training state from just before this iteration."]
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

    def _report_overflow(self, count: int, rollout: Rollout) -> None:
        """File an incident if the engine has dropped contacts for a reason that is new."""
        session, settings = self.session, self.environment
        flags = session.devices.to_host(rollout.info.overflow).astype(int)
        new = int(np.bitwise_or.reduce(flags, axis=None)) & ~self.reported_overflows
        self.reported_overflows |= new
        if not (new and session.devices.leads):
            return
        model = open_scene(session.folder.model, settings).model
        cures = ENGINES[settings.physics.engine].overflow_cures(new, model, settings)
        overrides = dict.fromkeys(line for cure in cures for line in cure.overrides)
        file_incident(
            session.folder,
            "memory",
            session.step,
            "physics: contact or constraint overflow",
            f"The engine dropped contacts or constraints in {count} steps. "
            + " ".join(cure.cause for cure in cures)
            + " Training goes on, and `guard/overflows` counts such steps.",
            [],
            " ".join([session.folder.argument, *overrides]),
        )

    def _stop(self, defect: Defect) -> None:
        session, folder = self.session, self.session.folder
        if session.devices.leads:
            source, summary, advice, facts = defect
            command = f"{folder.argument} debug=carry"
            file_incident(
                folder, "carry", session.step, source, summary, [advice], command, **facts
            )
        raise RunFailed("The network's carry differs between acting and learning.")
