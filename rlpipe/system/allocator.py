"""Having glibc's allocator reuse large blocks while a model is built."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
DEFAULTS = {M_TRIM_THRESHOLD: 2**17, M_MMAP_MAX: 2**16}


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory in the process until the block ends.

    A build compiles its model some 16 times. With a real robot's meshes, most of a compilation is
    the kernel's work of mapping tens of MB anew.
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
