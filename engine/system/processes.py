"""Starting processes, and ending them with their parent."""

import ctypes
import signal
import sys

_PR_SET_PDEATHSIG = 1


def python_command(module: str, descriptor: int) -> list[str]:
    """Calls that module's `main`. It finds the packages that we do, whatever its folder holds."""
    program = (
        f"import sys; sys.path[:] = {sys.path!r}; import {module}; {module}.main({descriptor})"
    )
    return [sys.executable, "-P", "-c", program]


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
