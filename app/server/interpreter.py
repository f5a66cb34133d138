"""Python's settings for a process that serves."""

import gc
import sys


def tune_interpreter() -> None:
    """Once the modules are imported."""
    # The event loop gives up the GIL at every system call, and must soon get it back.
    sys.setswitchinterval(0.0005)
    # A collection holds up every request, so the young ones are small and the older ones rare.
    gc.set_threshold(2_000, 200)
    gc.freeze()  # modules are forever, so the collection after an unload need not visit them
