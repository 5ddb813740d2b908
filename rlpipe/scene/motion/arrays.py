"""NumPy arrays from an npz or a pickle, without running its code or trusting its sizes."""

import io
import math
import pickle
import pickletools
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from rlpipe.errors import UserError

MAX_FILE_MB = 200
MAX_ELEMENTS = 50_000_000  # of one array
MAX_OPCODES = 2_000_000  # of a pickle. A number in a Python list takes one, and an array about 20
MAX_AXES = 4


def require_bounded_npz(file: Path) -> None:
    """Refuse an archive that unpacks too large, or whose arrays declare more than they hold."""
    with zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_FILE_MB * 1e6:
            raise UserError(f"unpacked, it is over the limit of {MAX_FILE_MB} MB. Cut it.")
        for member in archive.infolist():
            with archive.open(member) as stream:
                if not stream.read(6).startswith(np.lib.format.MAGIC_PREFIX):
                    continue
                stream.seek(0)
                if np.lib.format.read_magic(stream) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
            name = member.filename.removesuffix(".npy")
            if not dtype.hasobject and math.prod(shape) * dtype.itemsize > member.file_size:
                raise UserError(
                    f"its array {name} declares the shape {shape}, but holds only "
                    f"{member.file_size} bytes. Save the file again."
                )
            _require_size(name, shape)


def unpickled(file: Path) -> Any:
    """Load a pickle that holds only containers, numbers, strings and plain arrays."""
    content = file.read_bytes()
    # The scan fails at a length that the file does not hold, which the unpickler would allocate.
    for count, (opcode, argument, _) in enumerate(pickletools.genops(content)):
        if count > MAX_OPCODES:
            raise UserError(
                f"it holds over {MAX_OPCODES:,} Python objects. Save it with NumPy arrays."
            )
        if opcode.name.endswith("PUT") and int(argument or 0) > MAX_OPCODES:
            raise ValueError(f"it refers to object number {argument}")
    try:
        return _ArraysOnly(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, AttributeError, KeyError, MemoryError, OverflowError) as error:
        raise ValueError(error) from None


def as_array(name: str, value: Any, dtype: type, most: int = MAX_ELEMENTS) -> np.ndarray:
    """Convert a loaded value to an array of at most `most` elements.

    The size is checked first, since a small pickle's lists may repeat one row any number of times.
    """
    shape, inner = list[int](), value
    while isinstance(inner, list | tuple) and inner and len(shape) <= MAX_AXES:
        shape.append(len(inner))
        inner = inner[0]
    if isinstance(inner, dict | set | frozenset) or len(shape) > MAX_AXES:
        raise UserError(f"its {name} is not an array.")
    _require_size(name, (*shape, *np.shape(inner)), most)
    return np.asarray(value, dtype)


def _require_size(name: str, shape: tuple[int, ...], most: int = MAX_ELEMENTS) -> None:
    if math.prod(max(length, 1) for length in shape) > most:
        raise UserError(
            f"its array {name} has the shape {shape}; the limit is {most:,} elements. Cut it."
        )


class _ArraysOnly(pickle.Unpickler):
    """An unpickler that allows only NumPy's constructors, and builds only from the file's bytes."""

    def find_class(self, module: str, name: str) -> Any:
        builders = {
            "numpy.ndarray": _bare_array,
            "numpy.dtype": _plain_dtype,
            "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0, np.int8),
            "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype)[0],
            "_codecs.encode": lambda text, _: text.encode("latin1"),
        }
        path = re.sub(r"^numpy\._core\.", "numpy.core.", f"{module}.{name}")
        if path == "numpy.core.numeric._frombuffer":
            return super().find_class(module, name)
        if path not in builders:
            raise UserError(
                f"loading it would run {module}.{name}, and rlpipe runs no code from a clip."
            )
        return builders[path]


def _bare_array(shape: Any, *_: Any) -> None:
    """Refuse a call of `np.ndarray`. NumPy's own pickles name that class, but never call it."""
    raise UserError("it declares an array whose numbers it does not hold. Save the file again.")


def _plain_dtype(*arguments: Any) -> np.dtype:
    if (dtype := np.dtype(*arguments)).kind not in "biufUS":
        raise UserError("it holds an array of Python objects. Save it with arrays of numbers.")
    return dtype
