"""Naming a faulty quantity, and keeping the steps that led to it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rlpipe.env.protocol import TrainingEnv
from rlpipe.env.task.env import TaskEnv
from rlpipe.tracking.plots import panels


class Culprit(NamedTuple):
    source: str
    quantity: str
    row: int
    time: int  # within the rollout
    value: float


def first_culprit(env: TrainingEnv, fault: Any) -> Culprit:
    """`fault` is a rollout's, on the host."""
    time, row = (int(index) for index in np.argwhere(fault.quantity >= 0)[0])
    quantity, element = (
        env.names.quantities[fault.quantity[time, row]],
        int(fault.element[time, row]),
    )
    source = name_element(env, quantity, element)
    return Culprit(source, quantity, row, time, float(fault.value[time, row]))


def name_element(env: TrainingEnv, quantity: str, element: int) -> str:
    """A quantity, with the name of one of its elements if they have any."""
    names = env.element_names(quantity)
    return f"{quantity}[{names[element]}]" if names else quantity


def about_time_step(env: TaskEnv) -> str:
    """The first thing to try when the physics diverges."""
    step, count = env.scene.model.opt.timestep, env.scene.substeps
    return f"The time step of {1e3 * step:.3g} ms may be too long: try robot.substeps={2 * count}."


def save_history(folder: Path, env: TrainingEnv, history: dict[str, np.ndarray]) -> None:
    """qpos, qvel and action of one world. The last row is the step that went wrong."""
    np.savez(folder / "history.npz", allow_pickle=False, **history)
    figure, axes = panels(list(history), "control steps before the fault")
    for axis, (name, values) in zip(axes, history.items(), strict=True):
        labels = env.element_names("policy.action" if name == "action" else f"physics.{name}")
        lines = axis.plot(np.arange(1 - len(values), 1), values, marker=".", markersize=3)
        largest = np.argsort(-np.nan_to_num(np.abs(values[-1]), nan=np.inf))[:4]
        axis.legend([lines[i] for i in largest], [labels[i] for i in largest], fontsize=7)
    figure.savefig(folder / "history.png", dpi=80)
