"""A log in PACE's format: tensors that torch.save wrote, read without running any code."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.errors import UserError

KEYS = ("time", "des_dof_pos", "dof_pos")
MAX_MB, MAX_INDEX_BYTES = 200, 100_000  # unpacked; of the pickle that lists the tensors
TYPES = {"FloatStorage": "<f4", "DoubleStorage": "<f8"}


def read_pace(file: Path) -> list[np.ndarray]:
    """Read the times (n,), the targets (n, joints) and the positions (n, joints) of a .pt file."""
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_MB * 1e6:
                raise UserError(f"unpacked, it is over the limit of {MAX_MB} MB. Cut it.")
            (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            tensors = _Tensors(archive, index).load()
        if missing := [key for key in KEYS if key not in tensors]:
            raise UserError(f"it lacks {', '.join(missing)}, which a log of PACE's has.")
        time, targets, positions = (np.asarray(tensors[key], float) for key in KEYS)
    except UserError:
        raise
    except Exception as error:  # a damaged zip or pickle fails in many ways
        raise UserError(f"torch.save did not write it, or it is damaged ({error}).") from None
    if not (positions.ndim == 2 and positions.shape == targets.shape and time.size == len(targets)):
        raise UserError(
            f"its tensors have the shapes {time.shape}, {targets.shape} and {positions.shape}. "
            "They must be (n,), (n, joints) and (n, joints)."
        )
    return [time.ravel(), targets, positions]


class _Tensors(pickle.Unpickler):
    """Reads a mapping of float tensors as arrays, and refuses every other class."""

    def __init__(self, archive: zipfile.ZipFile, index: str) -> None:
        super().__init__(io.BytesIO(archive.read(index)[:MAX_INDEX_BYTES]))
        self.archive, self.folder = archive, index.removesuffix(".pkl")

    def find_class(self, module: str, name: str) -> Any:
        known = {"collections.OrderedDict": dict, "torch._utils._rebuild_tensor_v2": _array}
        known |= {f"torch.{storage}": dtype for storage, dtype in TYPES.items()}
        if f"{module}.{name}" not in known:
            raise UserError(f"it holds a {module}.{name}, and only float tensors are read.")
        return known[f"{module}.{name}"]

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, dtype, key, *_ = pid
        return np.frombuffer(self.archive.read(f"{self.folder}/{key}"), dtype)


def _array(storage: np.ndarray, offset: int, shape: Any, strides: Any, *_: Any) -> np.ndarray:
    if np.prod(shape, dtype=float) > len(storage):
        raise ValueError("a tensor is larger than its storage")
    size = storage.itemsize  # NumPy checks that the view lies within the storage
    return np.ndarray(shape, storage.dtype, storage, offset * size, [n * size for n in strides])
