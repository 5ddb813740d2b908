"""Naming a faulty quantity, and keeping the steps that led to it."""

from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from rlpipe.env.env import Env
from rlpipe.runs.plots import panels


class Culprit(NamedTuple):
    source: str
    quantity: str
    row: int
    time: int  # within the rollout
    value: float


def first_culprit(env: Env, fault: Any) -> Culprit:
    """`fault` is a rollout's, on the host."""
    time, row = (int(index) for index in np.argwhere(fault.quantity >= 0)[0])
    quantity, element = env.quantities[fault.quantity[time, row]], int(fault.element[time, row])
    source = name_element(env, quantity, element)
    return Culprit(source, quantity, row, time, float(fault.value[time, row]))


def name_element(env: Env, quantity: str, element: int) -> str:
    model = env.scene.model
    if quantity.startswith("physics."):
        return f"{quantity}[{_joint_names(model, quantity.removeprefix('physics.'))[element]}]"
    if quantity == "policy.action":
        return f"{quantity}[{env.scene.robots[0].joints[element % env.action_size]}]"
    return quantity


def _joint_names(model: mujoco.MjModel, field: str) -> list[str]:
    """The joint of each element of qpos or qvel."""
    starts, count = (
        (model.jnt_qposadr, model.nq) if field == "qpos" else (model.jnt_dofadr, model.nv)
    )
    joints = np.searchsorted(starts, np.arange(count), side="right") - 1
    return [model.joint(joint).name for joint in joints]


def save_history(folder: Path, env: Env, history: dict[str, np.ndarray]) -> None:
    """qpos, qvel and action of one world. The last row is the step that went wrong."""
    np.savez(folder / "history.npz", allow_pickle=False, **history)
    figure, axes = panels(list(history), "control steps before the fault")
    for axis, (name, values) in zip(axes, history.items(), strict=True):
        labels = (
            env.scene.robots[0].joints if name == "action" else _joint_names(env.scene.model, name)
        )
        lines = axis.plot(np.arange(1 - len(values), 1), values, marker=".", markersize=3)
        largest = np.argsort(-np.nan_to_num(np.abs(values[-1]), nan=np.inf))[:4]
        axis.legend([lines[i] for i in largest], [labels[i] for i in largest], fontsize=7)
    figure.savefig(folder / "history.png", dpi=80)
