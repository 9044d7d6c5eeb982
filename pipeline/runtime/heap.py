"""Returns freed memory to the system. glibc otherwise keeps hundreds of megabytes in its threads' heaps."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
LARGE_BUFFER_BYTES = 4 * 2**20

_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def trim_heap() -> None:
    if _glibc:
        _glibc.malloc_trim(0)


def keep_large_buffers_off_heap() -> None:
    """Map each large buffer on its own, so that frames and request bodies cannot fragment the heaps."""
    if _glibc:
        _glibc.mallopt(M_MMAP_THRESHOLD, LARGE_BUFFER_BYTES)
        _glibc.mallopt(M_TRIM_THRESHOLD, 4 * LARGE_BUFFER_BYTES)  # glibc stops adapting this one too
