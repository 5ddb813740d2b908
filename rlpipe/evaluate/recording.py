"""episodes.npz: an evaluation's episodes, step by step. docs/training.md describes its arrays."""

import io
from pathlib import Path

import numpy as np

from rlpipe.env.protocol import EnvState, Snapshot
from rlpipe.env.training_env import TrainingEnv
from rlpipe.evaluate.clips import clip_arrays
from rlpipe.runs.files import write_bytes

FORMAT = 1
Episodes = dict[str, np.ndarray]


def as_episodes(env: TrainingEnv, steps: EnvState, before: Snapshot, after: Snapshot) -> Episodes:
    """Each world's first episode, from snapshots and results that are [step, world, ...]."""
    done = np.asarray(steps.done)
    length = np.where(done.any(axis=0), done.argmax(axis=0) + 1, len(done))
    last, rows = (length - 1, np.arange(len(length))), np.arange(length.max() + 1)
    arrays = {"length": length, "terminated": np.asarray(steps.terminated)[last]}
    for name, values in before.items():
        table = np.array(values[np.minimum(rows, len(done) - 1)]).swapaxes(0, 1)
        for episode, end, count in zip(table, after[name][last], length, strict=True):
            episode[count:] = end
        arrays[name] = table
    arrays |= {"format": np.array(FORMAT), "fps": np.array(1 / env.control_dt)}
    return arrays | clip_arrays(env.scene) if env.scene else arrays


def save_episodes(episodes: Episodes, *files: Path) -> None:
    """Write the episodes to each of the files, atomically."""
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **episodes)
    for file in files:
        write_bytes(file, content.getvalue())
