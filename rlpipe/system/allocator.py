"""Tuning glibc's allocator to reuse large blocks while a model is built."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
DEFAULTS = {M_TRIM_THRESHOLD: 2**17, M_MMAP_MAX: 2**16}


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory in the process until the block ends.

    Building a model compiles it about 16 times. With a real robot's meshes, most of each
    compilation is spent in the kernel, which maps tens of MB again.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**30)
    try:
        yield
    finally:
        for option, value in DEFAULTS.items():
            libc.mallopt(option, value)
        libc.malloc_trim(0)
