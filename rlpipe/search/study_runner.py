"""Running a study: proposing trials and starting their runs, until enough have ended.

All state is in the run folders, so the process can be killed at any moment.
"""

import itertools
import logging
import time
from collections import Counter
from typing import Any

import yaml

from rlpipe.config.inheritance import for_repeat, literal
from rlpipe.config.limits import require_evaluable
from rlpipe.config.schema import Config
from rlpipe.config.sections.search import Params
from rlpipe.config.sizing import sized
from rlpipe.config.validate import updated
from rlpipe.errors import RunFailed, UserError
from rlpipe.launch.local import Slots
from rlpipe.launch.slurm import sbatch
from rlpipe.launch.slurm.queue import queued_state
from rlpipe.prepare.folder import prepare
from rlpipe.prepare.resume import has_begun
from rlpipe.runs import checkpoints
from rlpipe.runs.files import write_text
from rlpipe.runs.folder import Busy, RunFolder
from rlpipe.runs.study import BEST, Study, StudyTrial, trial_name
from rlpipe.search.optimizer import propose
from rlpipe.search.shared_inputs import require_same_inputs
from rlpipe.search.study_record import Compose, record_at
from rlpipe.search.sweep import sweep_id

log = logging.getLogger(__name__)

JOBS = 4  # concurrent Slurm jobs, unless launcher.parallel says otherwise


class StudyRunner:
    """Runs the trials of a study whose folder is locked. `config` is that of any one point."""

    def __init__(self, study: Study, config: Config, compose: Compose) -> None:
        self.study, self.config, self.compose = study, config, compose
        self.on_slurm, self.wanted = config.launcher.kind == "slurm", study.record.search.trials
        most = self.wanted * study.record.search.seeds
        self.slots = None if self.on_slurm else Slots(sized(config), most, quiet=True)
        self.parallel = self.slots.count if self.slots else config.launcher.parallel or JOBS
        self.active: list[RunFolder] = []
        self.starts: Counter[tuple[str, int]] = Counter()  # by folder and saved step
        self.passed_preflight = False

    def run(self) -> int | None:
        """Run until all trials have ended. Returns the signal that stopped the study, if any."""
        signals = self.slots.signals if self.slots else []
        try:
            self._fill()
            while self.active and (self.slots or self.config.launcher.wait):
                for folder in self._ended():
                    self.active.remove(folder)
                    self._handle_ended(folder)
                    self._fill()
                if signals and self.slots and not self.slots.running:
                    break
        finally:
            if self.slots:
                self.slots.stop()
            write_best(self.study)
        return signals[0] if signals else None

    def _fill(self) -> None:
        """Start runs until all slots are busy, or no run is left to start."""
        while len(self.active) < self.parallel and not (self.slots and self.slots.signals):
            if not (found := self._next_run()):
                return
            folder, trial = found
            if self._is_busy(folder) or self._start(folder, trial):
                self.active.append(folder)

    def _next_run(self) -> tuple[RunFolder, dict[str, Any]] | None:
        """The next run: an existing trial's unfinished seed, or else a new trial's first."""
        trials, active = self.study.trials(), [folder.path for folder in self.active]
        for trial in trials:
            for seed in trial.seeds_to_run():
                if (folder := self.study.folder(trial.number, seed)).path not in active:
                    return folder, {"number": trial.number, "seed": seed, "params": trial.params}
        if len(trials) >= self.wanted:
            return None
        taken = {trial.number for trial in trials}
        number = next(n for n in itertools.count() if n not in taken)
        params = propose(self.study.record, trials, number)
        return self.study.folder(number), {"number": number, "seed": 0, "params": params}

    def _is_busy(self, folder: RunFolder) -> bool:
        """Whether a process or a job still has the run, as after a launcher was killed."""
        return folder.is_live() or bool(folder.holds_run() and queued_state(folder))

    def _start(self, folder: RunFolder, trial: dict[str, Any]) -> bool:
        """Prepare and start a run. Returns False if it has ended, or cannot start."""
        try:
            with folder.locked(wait_s=0.2):
                if not self._prepare(folder, trial):
                    return False
        except Busy:
            return True
        if self.slots:
            self.slots.start(folder)
            return True
        if not self.passed_preflight:
            try:
                sbatch.preflight([folder])
            except UserError as error:
                return self._fail(folder, str(error))
            self.passed_preflight = True
        sbatch.submit([folder], self.config.launcher, self.study.path / "slurm")
        return True

    def _prepare(self, folder: RunFolder, trial: dict[str, Any]) -> bool:
        """Prepare a trial's locked folder. Returns False if it has ended, or is invalid."""
        if not (has_begun(folder) or self.config.accept_changes):
            self._require_same_inputs(trial["params"])
        folder.adopt()
        if (status := folder.status()).get("outcome"):
            return False
        if status["state"] == "failed" and not status.get("stops_study"):
            return self._fail(folder, status.get("error") or "see its train.log.")
        name = trial_name(trial["number"], trial["params"])
        if trial["seed"]:
            name += f" seed+{trial['seed']}"
        labels = {"name": name, "swept": trial["params"], "sweep": sweep_id(self.study.path)}
        folder.update_status(trial=trial, stops_study=False, **labels)
        attempt = folder.path.name, max(checkpoints.steps_in(folder.checkpoints), default=0)
        self.starts[attempt] += 1
        if self.starts[attempt] > 1 + self.config.watchdog.max_restarts:
            return self._fail(folder, "it was killed repeatedly without saving any progress.")
        begun = has_begun(folder)
        try:
            config, origin = self.compose(trial["params"])
            config = updated(config, {"seed": config.seed + trial["seed"], "search.kind": "grid"})
            require_evaluable(config)
            if not prepare(config, RunFolder(folder.path, origin)):
                return self._fail(folder, "it has finished without a score.")
        except UserError as error:
            if begun:  # its parameters worked before, so something else has changed
                raise
            # This raises if the reference point fails too: then the parameters are not at fault.
            record = self.study.record
            record_at(record.search, record.space, record.reference, self.compose)
            return self._fail(folder, str(error))
        folder.update_status(state="interrupted", slurm_job=None, refused=False)
        return True

    def _require_same_inputs(self, params: Params) -> None:
        """Stop the study if a file that this trial shares with earlier ones has been edited."""
        try:
            point = self.compose(params)
        except UserError:  # `_prepare` records it as a failed trial
            return
        require_same_inputs(self.study.path, [point])

    def _ended(self) -> list[RunFolder]:
        """Wait briefly, and return the active runs that no process or job works on."""
        own = [folder for folder, _ in self.slots.running.values()] if self.slots else []
        if self.slots:
            ended = self.slots.poll()
        else:
            ended = []
            time.sleep(max(1, len(self.active) / sbatch.FOLDERS_PER_S))
        for folder in (f for f in self.active if f not in own and not f.is_live()):
            status = folder.status()
            try:
                if status.get("outcome") or status["state"] == "failed" or not queued_state(folder):
                    ended.append(folder)
            except (
                RunFailed
            ) as error:  # Slurm's controller may be restarting, while the jobs run on
                log.warning(error)
        return ended

    def _handle_ended(self, folder: RunFolder) -> None:
        """Report an ended run's outcome. A run without one is left for `_fill` to handle."""
        status = folder.status()
        if status.get("stops_study") and status["state"] == "failed":
            raise UserError(f"The study stops at {status['name']}. {status['error']}")
        if outcome := status.get("outcome"):
            self._log_outcome(status["name"], outcome)

    def _fail(self, folder: RunFolder, cause: str) -> bool:
        """Record a run's outcome as failed. Returns False, for the caller to pass on."""
        status = folder.status()
        outcome = {"state": "failed", "step": status["step"]}
        folder.update_status(state="failed", error=cause, outcome=outcome)
        self._log_outcome(status["name"], outcome, f": {cause.splitlines()[0]}")
        return False

    def _log_outcome(self, name: str, outcome: dict[str, Any], cause: str = "") -> None:
        trials, metric = self.study.trials(), self.study.record.search.metric
        ended, winner = len(self.study.ranked(trials)), write_best(self.study)
        score = f", {metric} {outcome['value']:.4g}" if "value" in outcome else ""
        best = f" Best: #{winner.number}, {winner.value:.4g}." if winner else ""
        news = f"{outcome['state']} at step {outcome['step']:,}{score}{cause}".rstrip(".")
        log.info(f"[{ended}/{self.wanted}] {name}: {news}.{best}")


def write_best(study: Study) -> StudyTrial | None:
    """Write the best trial's config, as it was when the trial ended, to best.yaml."""
    if winner := study.winner(study.trials()):
        folder, _ = winner.runs[0]
        config = for_repeat(folder.config())
        config = updated(config, {"total_steps": min(config.steps, winner.outcomes[0]["step"])})
        values = literal(config.to_dict())
        del values["launcher"], values["search"]
        title = f"# {folder.path.name}: {study.record.search.metric!r} {winner.value:.6g}\n"
        text = yaml.safe_dump(values, sort_keys=False, allow_unicode=True)
        write_text(study.path / BEST, title + text)
    return winner
