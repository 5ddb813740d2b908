"""One start of a run: building everything, and finding the state to go on from."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rlpipe.config.changes import differences, under
from rlpipe.config.schema import Config
from rlpipe.env.curricula import final_knobs
from rlpipe.env.env import no_breakpoints
from rlpipe.runs import checkpoints
from rlpipe.runs.checkpoints import Checkpoint
from rlpipe.runs.commit import commit_start
from rlpipe.runs.folder import RunFolder
from rlpipe.runs.pulse import Pulse
from rlpipe.runs.starts import open_start
from rlpipe.training import snapshot
from rlpipe.training.arena import Context
from rlpipe.training.assemble import make_env, make_trainer
from rlpipe.training.devices import Devices
from rlpipe.training.evaluation import Player, Result, evaluation_arena
from rlpipe.training.iteration import Trainer, TrainState
from rlpipe.training.league import League
from rlpipe.training.programs import (
    Programs,
    compile_programs,
    seed_key,
    state_shapes,
    world_by_world,
)
from rlpipe.training.saver import Saver
from rlpipe.training.warm_start import warm_start


@dataclass
class Session:
    """`notes` is the little that the host remembers between iterations. Checkpoints hold it."""

    folder: RunFolder
    config: Config
    trainer: Trainer
    devices: Devices
    programs: Programs
    pulse: Pulse
    saver: Saver
    say: Callable[[str], None]
    state: TrainState
    step: int
    notes: dict[str, Any]
    saved_step: int | None

    def save(self, final: bool = False) -> None:
        """Nothing is saved while faults go on, so the last good checkpoint stays."""
        self.pulse.enter("save")
        arrays = snapshot.to_arrays(self.devices.to_host(self.state))
        # What a term remembers is its own affair, and may well be infinite.
        bad = [n for n, a in arrays.items() if ".memory." not in n and not np.isfinite(a).all()]
        if bad or (self.notes["bad_streak"] and not final):
            cause = f"{bad[0]} is not finite" if bad else "the latest iteration had bad values"
            self.say(f"Not saving step {self.step:,}: {cause}.")
            self.saver.postpone()
            return
        self.saved_step = self.step
        if self.devices.leads:
            self.saver.save(self.step, arrays, self.notes)

    def evaluate(self) -> Result:
        """Also notes the best score so far."""
        self.pulse.enter("evaluate")
        policy, rival = jax.device_get(self.state.learner.policy), self.trainer.rival
        context = Context(final_knobs(self.config.task), League.of(rival, 1) if rival else None)
        with no_breakpoints():
            result = self._player.evaluate(self.config.eval.episodes, policy, context)
        # Ranks must agree, and a GPU's results vary.
        score, best = result.scores["return"], self.notes["best_score"]
        (better,) = self.devices.agree(best is None or score > best)
        if better and not self.notes["bad_streak"]:
            self.notes |= {"best_score": score, "best_step": self.step}
        return result

    @functools.cached_property
    def _player(self) -> Player:
        trainer, env = self.trainer, self.trainer.arena.env
        if self.devices.mesh.size > 1 or self.config.debug.no_jit:
            env = make_env(self.config, self.folder.model)
        rival = trainer.arena.rival if trainer.rival else None
        return Player(
            evaluation_arena(self.config, env, rival), trainer.networks, self.config.physics.engine
        )


def open_session(folder: RunFolder, config: Config, pulse: Pulse) -> Session:
    devices = Devices(config)
    say = folder.say if devices.leads else lambda text: None
    start = open_start(folder, config, devices.leads)
    over_worlds = world_by_world if "terms" in config.debug.no_jit else jax.vmap
    env = make_env(config, folder.active_model, devices.mesh, over_worlds)
    rival = snapshot.load_rival(folder.opponent, config, env)
    trainer = make_trainer(config, env, rival, devices.mesh.size)
    checkpoint = checkpoints.latest(folder.checkpoints, say, set_aside=devices.leads)
    if checkpoint:
        say(f"Resuming from the checkpoint of step {checkpoint.step:,}.")
    elif folder.metrics_file.exists():
        say("This run has no intact checkpoint yet, so it starts again from step 0.")

    pulse.enter("compile")
    slow = "" if config.physics.engine == "native" else " With this engine it can take a minute."
    say(f"Compiling the rollout and the PPO update.{slow}")
    programs = compile_programs(trainer, devices, start=checkpoint is None)
    notes: dict[str, Any] = {
        **dict.fromkeys(("best_step", "best_score", "lowest_return")),
        **dict.fromkeys(("bad_streak", "nan_incidents", "rollbacks", "watch_from"), 0),
        "interface": snapshot.interface(config, env),
        "config": config.to_dict(),
    }
    if checkpoint:
        state, notes = _resume(trainer, checkpoint, notes, say)
    else:
        assert programs.fresh
        state = programs.fresh
        if config.init_from:
            parent = Checkpoint.verified(folder.parent)
            state = state.replace(learner=warm_start(trainer, state.learner, parent, say))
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
        pulse=pulse,
        saver=Saver(folder, config.checkpoint),
        say=say,
        state=devices.place(state),
        step=step,
        notes=notes,
        saved_step=step if checkpoint else None,
    )


def _resume(
    trainer: Trainer,
    checkpoint: Checkpoint,
    fresh_notes: dict[str, Any],
    say: Callable[[str], None],
) -> tuple[TrainState, dict[str, Any]]:
    config = trainer.config
    changed = differences(Config.model_validate(checkpoint.notes["config"]), config)
    state = snapshot.restore(
        state_shapes(trainer),
        checkpoint.arrays(),
        functools.cache(lambda: jax.jit(trainer.start)(seed_key(config.seed))),
        say,
        new_worlds=any(under(key, ("robot", "terrain", "task.events")) for key in changed),
    )
    notes = checkpoint.notes | {key: fresh_notes[key] for key in ("interface", "config")}
    if "ppo.lr" in changed:
        state = state.replace(learner=state.learner.replace(lr_gain=np.float32(1)))
    if any(under(key, ("task", "robot", "terrain")) for key in changed):  # old returns mean nothing
        notes |= {"best_score": None, "lowest_return": None, "watch_from": checkpoint.step}
    return state, notes
