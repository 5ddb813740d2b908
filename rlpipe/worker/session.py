"""Opening a run for training: building and compiling its parts, and loading its state."""

import functools
import logging
from typing import Any

import jax

from rlpipe.assemble import make_trainer
from rlpipe.config.changes import differences, under
from rlpipe.config.schema import Config
from rlpipe.config.validate import validate
from rlpipe.diagnose.memory import require_room
from rlpipe.evaluate.policies import interface
from rlpipe.physics.traits import ENGINES
from rlpipe.runs import checkpoints
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.provenance.commit import commit_start
from rlpipe.runs.provenance.starts import changed_code, list_starts, open_start
from rlpipe.scene import store
from rlpipe.scene.scene import open_scene
from rlpipe.system.heartbeat import Heartbeat
from rlpipe.training.devices import Devices
from rlpipe.training.iteration import Trainer, TrainState
from rlpipe.training.programs import compile_programs, seed_key, state_shapes, world_by_world
from rlpipe.training.restore import restore
from rlpipe.training.saver import Saver
from rlpipe.training.schedule import EXTENSION, Extension, extended
from rlpipe.training.session import Session
from rlpipe.training.warm_start import warm_start
from rlpipe.trees import to_arrays

log = logging.getLogger(__name__)

# After a change of these keys, earlier returns are no longer comparable.
RETURN_KEYS = ("task", "robot", "terrain", "physics.engine")
# After a change of these keys, the worlds are reset.
WORLD_KEYS = ("robot", "terrain", "task.events", "task.scene", "task.make", "task.env")


def open_session(folder: RunFolder, config: Config, heartbeat: Heartbeat) -> Session:
    """Build and compile everything, and load the latest checkpoint if there is one."""
    devices = Devices(config.device, config.launcher.nodes, config.xla.cpu_devices)
    start = open_start(folder, config, devices.leads)
    over_worlds = world_by_world if "terms" in config.debug.no_jit else jax.vmap
    trainer = make_trainer(config, folder.active_model, folder.linked, devices.mesh, over_worlds)
    if buffer := jax.tree.leaves(state_shapes(trainer).experience.buffer):  # now its size is known
        model = open_scene(folder.active_model, config.environment, training=True).model
        require_room(
            model, config.workload, sum(leaf.size * leaf.dtype.itemsize for leaf in buffer)
        )
    checkpoint = checkpoints.latest(folder.checkpoints, set_aside=devices.leads)
    if checkpoint:
        log.info(f"Resuming from the checkpoint of step {checkpoint.step:,}.")
    elif folder.metrics_file.exists():
        log.info("This run has no intact checkpoint yet, so it starts again from step 0.")

    heartbeat.enter("compile")
    slow = ENGINES[config.physics.engine].compiles_slowly
    warning = " The first time, this engine takes minutes." if slow else ""
    log.info(f"Compiling the rollout and the update.{warning}")
    programs = compile_programs(trainer, devices, checkpoint is None, config.debug.no_jit)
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
            state = state.replace(
                learner=warm_start(trainer, state.learner, parent, config.init_from)
            )
    step = checkpoint.step if checkpoint else 0
    if start:
        commit_start(folder, start, config, devices.names(), step)
    devices.agree(True)  # a barrier: the other ranks wait until rank 0 has updated the folder
    return Session(
        folder=folder,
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
    """Load a checkpoint's state and notes, and reset what a changed config invalidates."""
    changed = differences(validate(checkpoint.notes["config"]), config)
    task_changed = any(under(key, RETURN_KEYS) for key in changed)
    task_changed = task_changed or _task_files_differ(folder, config, checkpoint)
    state = restore(
        trainer,
        state_shapes(trainer),
        checkpoint,
        functools.cache(lambda: to_arrays(jax.jit(trainer.start)(seed_key(config.seed)))),
        new_worlds=any(under(key, WORLD_KEYS) for key in changed),
        new_buffer=task_changed,
    )
    notes = checkpoint.notes | {key: fresh_notes[key] for key in ("interface", "config")}
    notes[EXTENSION] = resumed_extension(checkpoint, config)
    state = state.replace(learner=trainer.hooks.reconfigured(state.learner, changed))
    if task_changed:
        notes |= dict.fromkeys(("best_step", "best_score", "lowest_return"))
        notes = {key: v for key, v in notes.items() if key not in ("first_value_loss", "ran_away")}
        notes["watch_from"] = checkpoint.step
    return state, notes


def resumed_extension(checkpoint: Checkpoint, config: Config) -> Extension | None:
    """The note `EXTENSION` with which a checkpoint resumes under `config`."""
    trained = validate(checkpoint.notes["config"])
    if not (trained.learning.follows_budget() and config.learning.follows_budget()):
        return None
    return extended(checkpoint.step, trained.budget, config.steps, checkpoint.notes.get(EXTENSION))


def _task_files_differ(folder: RunFolder, config: Config, checkpoint: Checkpoint) -> bool:
    """Whether the task's code or the model has changed since the checkpoint was saved."""
    begun = (start for start in reversed(list_starts(folder)) if start.has_begun)
    saved_by = next((start for start in begun if start.record["step"] < checkpoint.step), None)
    if saved_by is None:
        return False
    edited, upgraded = changed_code(saved_by, config)
    model = store.digest(folder.active_model)
    return saved_by.record.get("model", model) != model or any(
        term.startswith("task.") for term in edited + upgraded
    )
