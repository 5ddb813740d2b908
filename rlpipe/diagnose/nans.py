"""Naming a faulty quantity, and keeping the steps that led to it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlpipe.env.training_env import TrainingEnv
from rlpipe.tracking.plots import panels


class Culprit(NamedTuple):
    """A rollout's first bad value. `source` is `quantity[element]`, if the element has a name."""

    source: str
    quantity: str
    row: int
    time: int  # within the rollout
    value: float


def first_culprit(env: TrainingEnv, fault: Any) -> Culprit:
    """Find the earliest fault in a rollout's `info.fault`, which is on the host."""
    time, row = (int(index) for index in np.argwhere(fault.quantity >= 0)[0])
    quantity = env.names.quantities[fault.quantity[time, row]]
    names = env.element_names(quantity)
    source = f"{quantity}[{names[int(fault.element[time, row])]}]" if names else quantity
    return Culprit(source, quantity, row, time, float(fault.value[time, row]))


def save_history(folder: Path, env: TrainingEnv, history: dict[str, np.ndarray]) -> None:
    """Save and plot one world's qpos, qvel and actions. The last row is the faulty step."""
    np.savez(folder / "history.npz", allow_pickle=False, **history)
    figure, axes = panels(list(history), "control steps before the fault")
    for axis, (name, values) in zip(axes, history.items(), strict=True):
        labels = env.element_names("policy.action" if name == "action" else f"physics.{name}")
        lines = axis.plot(np.arange(1 - len(values), 1), values, marker=".", markersize=3)
        largest = np.argsort(-np.nan_to_num(np.abs(values[-1]), nan=np.inf))[:4]
        axis.legend([lines[i] for i in largest], [labels[i] for i in largest], fontsize=7)
    figure.savefig(folder / "history.png", dpi=80)
