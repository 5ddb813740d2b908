"""Calling a Python function from a compiled program on the CPU, so that JAX can cache the program.

JAX keeps no program with one of its own callbacks in the compile cache, since such a program points
to an object of the process. This call goes through XLA's foreign function interface (FFI) and names
its function by a checksum, so it means the same in every process.
"""

import ctypes
import functools
import hashlib
import math
import weakref
from collections import defaultdict
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import jax
import numpy as np

TARGET = "rlpipe_host_call"
FFI_VERSION = (0, 1)  # that of the structures below; later versions only append to them
METADATA, INTERNAL_ERROR = 1, 13


def _struct(name: str, **members: Any) -> Any:
    return type(name, (ctypes.Structure,), {"_fields_": list(members.items())})


# The leading members of the structures in xla/ffi/api/c_api.h, which jaxlib ships.
_HEADER = {"struct_size": c_size_t, "extension": c_void_p}
_Version = _struct("Version", **_HEADER, major=c_int, minor=c_int)
_Metadata = _struct("Metadata", struct_size=c_size_t, version=_Version, traits=c_uint32)
_Extension = _struct(
    "Extension", struct_size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(_Metadata)
)
_Error = _struct("Error", **_HEADER, message=c_char_p, code=c_int)
_create_error = ctypes.CFUNCTYPE(c_void_p, POINTER(_Error))
_Api = _struct("Api", **_HEADER, version=_Version, internal=c_void_p, create_error=_create_error)
_Buffer = _struct(
    "Buffer", **_HEADER, dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64)
)
_Buffers = _struct(
    "Buffers", **_HEADER, count=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer))
)
_CallFrame = _struct(
    "CallFrame",
    struct_size=c_size_t,
    extension=POINTER(_Extension),
    api=POINTER(_Api),
    context=c_void_p,
    stage=c_int,
    arguments=_Buffers,
    results=_Buffers,
)


class HostFunction:
    """A function `(result, *arguments)` of float32 NumPy arrays that fills in `result`.

    Functions of one `identity` must compute the same, since a program may call any of them. The
    arrays are XLA's own buffers. The function must not call JAX, which would deadlock. Keep this
    object for as long as a program may call it.
    """

    def __init__(self, identity: bytes, function: Callable[..., object]) -> None:
        self.function, self.checksum = function, hashlib.sha256(identity).digest()[:16]
        _register_target()
        _LIVE[self.checksum].add(self)

    def __call__(self, shape: tuple[int, ...], *arguments: jax.Array) -> jax.Array:
        """Call the function from traced code. Returns its result, of the given shape."""
        call = jax.ffi.ffi_call(TARGET, jax.ShapeDtypeStruct(shape, np.float32))
        result: Any = call(np.frombuffer(self.checksum, np.uint32), *arguments)
        return result


_LIVE: dict[bytes, weakref.WeakSet[HostFunction]] = defaultdict(weakref.WeakSet)


@functools.cache
def _register_target() -> None:
    jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(_handle), platform="cpu")


@ctypes.CFUNCTYPE(c_void_p, POINTER(_CallFrame))
def _handle(pointer: Any) -> int | None:
    """The handler that XLA calls. Returns None, or an error that JAX then raises."""
    frame = pointer.contents
    if frame.extension and frame.extension.contents.type == METADATA:
        metadata = frame.extension.contents.metadata.contents
        metadata.version.major, metadata.version.minor, metadata.traits = *FFI_VERSION, 0
        return None
    try:
        checksum, *arguments = _as_arrays(frame.arguments)
        live = next(iter(_LIVE[checksum.tobytes()]), None)
        if live is None:
            raise RuntimeError("this program's environment has been deleted")
        live.function(*_as_arrays(frame.results), *arguments)
    except BaseException as error:  # ctypes would print it, and let the program go on
        message = f"{type(error).__name__}: {error}".encode()
        return frame.api.contents.create_error(
            _Error(ctypes.sizeof(_Error), None, message, INTERNAL_ERROR)
        )
    return None


def _as_arrays(buffers: Any) -> list[np.ndarray]:
    """Views of buffers with 4 bytes an element, as float32."""
    arrays = []
    for index in range(buffers.count):
        buffer = buffers.items[index].contents
        shape = buffer.dims[: buffer.rank]
        memory = (ctypes.c_float * math.prod(shape)).from_address(buffer.data)
        arrays.append(np.ndarray(shape, np.float32, memoryview(memory)))
    return arrays
