"""Gives freed memory back to the system."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

# One thread, so that a release follows whatever was sent here to free memory.
HOUSEKEEPING = ThreadPoolExecutor(1, "housekeeping")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def reuse_freed_blocks() -> None:
    """Or glibc unmaps each request's buffers, and the next pays a page fault for every 4 KiB."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the most that it allows
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        mallopt(_M_ARENA_MAX, 1)  # a trim leaves that much atop every arena but the first


def release_memory() -> None:
    gc.collect()  # graphs are full of cycles
    # glibc keeps freed weights for itself. Other C libraries lack both the habit and the call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
