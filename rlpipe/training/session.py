"""The objects that the loop, the guards and the evaluator share while a worker trains."""

import logging
import re
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from rlpipe.config.parts import Budget
from rlpipe.evaluate.policies import Policy
from rlpipe.runs.checkpoints import IN_BUFFER
from rlpipe.runs.folder import RunFolder
from rlpipe.system.heartbeat import Heartbeat
from rlpipe.training.devices import Devices
from rlpipe.training.iteration import Trainer, TrainState
from rlpipe.training.programs import Programs
from rlpipe.training.saver import Saver
from rlpipe.trees import named, to_arrays

log = logging.getLogger(__name__)

# The memories of terms and of users' environments may hold infinities on purpose.
UNCHECKED = re.compile(r"experience\..*(memory|\.fault|\.inner|\.shared\.commands)\.")


@dataclass
class Session:
    """The trainer, its compiled programs and its state, with the folder that they are saved to.

    `notes` is the host's own state, such as the best score. Each checkpoint stores it.
    """

    folder: RunFolder
    trainer: Trainer
    devices: Devices
    programs: Programs
    heartbeat: Heartbeat
    saver: Saver
    state: TrainState
    step: int
    notes: dict[str, Any]
    saved_step: int | None

    @property
    def budget(self) -> Budget:
        """The size of an iteration, and the length of the run."""
        return self.trainer.budget

    def save(self, final: bool = False) -> None:
        """Save a checkpoint, unless there are bad values, so that the last good one is kept."""
        self.heartbeat.enter("save")
        arrays = to_arrays(self.devices.to_host(self.state.without_buffer))
        bad = [n for n, a in arrays.items() if not (UNCHECKED.match(n) or np.isfinite(a).all())]
        if bad or (self.notes["bad_streak"] and not final):
            cause = f"{bad[0]} is not finite" if bad else "the latest iteration had bad values"
            log.info(f"Not saving step {self.step:,}: {cause}.")
            self.saver.postpone()
            return
        self.saved_step = self.step
        buffer = self.state.experience.buffer
        buffer = buffer if self.devices.single_process else self.devices.to_host(buffer)
        if self.devices.leads:
            self.saver.save(self.step, arrays | named(buffer, IN_BUFFER), self.notes)

    def weights(self) -> Any:
        """The policy's weights, on the host."""
        return jax.device_get(self.trainer.algorithm.policy(self.state.learner))

    def policy(self) -> Policy:
        """The current policy, with its weights on the host."""
        return Policy(self.trainer.algorithm, self.weights(), self.trainer.action_clip)
