"""One start of a run: building everything, and finding the state to continue from."""

import functools
import logging
import re
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rlpipe.config.changes import differences, under
from rlpipe.config.schema import Config
from rlpipe.config.validate import validate
from rlpipe.diagnose.memory import require_room
from rlpipe.evaluate.policies import interface
from rlpipe.physics.traits import ENGINES
from rlpipe.runs import checkpoints
from rlpipe.runs.checkpoints import IN_BUFFER, Checkpoint
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.provenance.commit import commit_start
from rlpipe.runs.provenance.starts import changed_code, list_starts, open_start
from rlpipe.scene import store
from rlpipe.scene.scene import open_scene
from rlpipe.system.heartbeat import Heartbeat
from rlpipe.training.assemble import make_trainer
from rlpipe.training.devices import Devices
from rlpipe.training.iteration import Trainer, TrainState
from rlpipe.training.programs import (
    Programs,
    compile_programs,
    seed_key,
    state_shapes,
    world_by_world,
)
from rlpipe.training.restore import restore
from rlpipe.training.saver import Saver
from rlpipe.training.schedule import resumed_schedule
from rlpipe.training.warm_start import warm_start
from rlpipe.trees import named, to_arrays

log = logging.getLogger(__name__)

SCORED = ("task", "robot", "terrain", "physics.engine")  # after a change, old returns mean nothing
NEW_WORLDS = ("robot", "terrain", "task.events", "task.scene", "task.make", "task.env")
# The memories of terms and of users' environments may hold infinities on purpose.
UNCHECKED = re.compile(r"experience\..*(memory|\.fault|\.inner|\.shared\.commands)\.")


@dataclass
class Session:
    """The live objects of one start of a run.

    `notes` is the little that the host remembers between iterations. Checkpoints hold it.
    """

    folder: RunFolder
    config: Config
    trainer: Trainer
    devices: Devices
    programs: Programs
    heartbeat: Heartbeat
    saver: Saver
    state: TrainState
    step: int
    notes: dict[str, Any]
    saved_step: int | None

    def save(self, final: bool = False) -> None:
        """Save a checkpoint, unless there are bad values, so that the last good one is kept."""
        self.heartbeat.enter("save")
        arrays = to_arrays(self.devices.to_host(self.state.lean))
        bad = [n for n, a in arrays.items() if not (UNCHECKED.match(n) or np.isfinite(a).all())]
        if bad or (self.notes["bad_streak"] and not final):
            cause = f"{bad[0]} is not finite" if bad else "the latest iteration had bad values"
            log.info(f"Not saving step {self.step:,}: {cause}.")
            self.saver.postpone()
            return
        self.saved_step = self.step
        buffer = self.state.experience.buffer
        buffer = buffer if self.devices.alone else self.devices.to_host(buffer)
        if self.devices.leads:
            self.saver.save(self.step, arrays | named(buffer, IN_BUFFER), self.notes)

    def weights(self) -> Any:
        """The policy's weights, on the host."""
        return jax.device_get(self.trainer.algorithm.policy(self.state.learner))


def open_session(folder: RunFolder, config: Config, heartbeat: Heartbeat) -> Session:
    """Build and compile everything, and load the latest checkpoint if there is one."""
    devices = Devices(config)
    start = open_start(folder, config, devices.leads)
    over_worlds = world_by_world if "terms" in config.debug.no_jit else jax.vmap
    trainer = make_trainer(
        config, folder.active_model, folder.opponent, devices.mesh, over_worlds, folder.teacher
    )
    if buffer := jax.tree.leaves(state_shapes(trainer).experience.buffer):  # now its size is known
        model = open_scene(folder.active_model, config, training=True).model
        require_room(model, config, sum(leaf.size * leaf.dtype.itemsize for leaf in buffer))
    checkpoint = checkpoints.latest(folder.checkpoints, set_aside=devices.leads)
    if checkpoint:
        log.info(f"Resuming from the checkpoint of step {checkpoint.step:,}.")
    elif folder.metrics_file.exists():
        log.info("This run has no intact checkpoint yet, so it starts again from step 0.")

    heartbeat.enter("compile")
    slow = ENGINES[config.physics.engine].compiles_slowly
    warning = " The first time, this engine takes minutes." if slow else ""
    log.info(f"Compiling the rollout and the update.{warning}")
    programs = compile_programs(trainer, devices, start=checkpoint is None)
    notes: dict[str, Any] = {
        **dict.fromkeys(("best_step", "best_score", "lowest_return")),
        **dict.fromkeys(("bad_streak", "nan_incidents", "rollbacks", "watch_from"), 0),
        "interface": interface(trainer.env.spec),
        "config": config.to_dict(),
    }
    if checkpoint:
        state, notes = _resume(config, trainer, folder, checkpoint, notes)
    else:
        assert programs.fresh
        state = programs.fresh
        if config.init_from:
            parent = Checkpoint.verified(folder.parent)
            state = state.replace(learner=warm_start(trainer, state.learner, parent))
    step = checkpoint.step if checkpoint else 0
    if start:
        commit_start(folder, start, config, devices.names(), step)
    devices.agree(True)  # the others wait until the folder is in order
    return Session(
        folder=folder,
        config=config,
        trainer=trainer,
        devices=devices,
        programs=programs._replace(fresh=None),
        heartbeat=heartbeat,
        saver=Saver(folder, config.checkpoint),
        state=devices.place(state),
        step=step,
        notes=notes,
        saved_step=step if checkpoint else None,
    )


def _resume(
    config: Config,
    trainer: Trainer,
    folder: RunFolder,
    checkpoint: Checkpoint,
    fresh_notes: dict[str, Any],
) -> tuple[TrainState, dict[str, Any]]:
    changed = differences(validate(checkpoint.notes["config"]), config)
    rescored = any(under(key, SCORED) for key in changed)
    rescored = rescored or _task_files_differ(folder, config, checkpoint)
    state = restore(
        trainer,
        state_shapes(trainer),
        checkpoint,
        functools.cache(lambda: to_arrays(jax.jit(trainer.start)(seed_key(config.seed)))),
        new_worlds=any(under(key, NEW_WORLDS) for key in changed),
        new_buffer=rescored,
    )
    notes = checkpoint.notes | {key: fresh_notes[key] for key in ("interface", "config")}
    notes |= resumed_schedule(checkpoint, config)
    state = state.replace(learner=trainer.hooks.reconfigured(state.learner, changed))
    if rescored:
        notes |= dict.fromkeys(("best_step", "best_score", "lowest_return"))
        notes = {key: v for key, v in notes.items() if key not in ("first_value_loss", "ran_away")}
        notes["watch_from"] = checkpoint.step
    return state, notes


def _task_files_differ(folder: RunFolder, config: Config, checkpoint: Checkpoint) -> bool:
    """Whether the task's code or the model has changed since the checkpoint was saved."""
    begun = (start for start in reversed(list_starts(folder)) if start.has_begun)
    saver = next((start for start in begun if start.record["step"] < checkpoint.step), None)
    if saver is None:
        return False
    edited, upgraded = changed_code(saver, config)
    model = store.digest(folder.active_model)
    return saver.record.get("model", model) != model or any(
        term.startswith("task.") for term in edited + upgraded
    )
