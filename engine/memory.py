"""Gives freed memory back to the system."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

# One thread, so that a release follows whatever was sent here to free memory.
HOUSEKEEPING = ThreadPoolExecutor(1, "housekeeping")


def release_memory() -> None:
    gc.collect()  # graphs are full of cycles
    # glibc keeps freed weights for itself. Other C libraries lack both the habit and the call.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
