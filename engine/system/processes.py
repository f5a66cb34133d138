"""Starting processes, and ending them with their parent."""

import ctypes
import signal
import sys
from subprocess import Popen
from weakref import WeakSet

_PR_SET_PDEATHSIG = 1
helpers: "WeakSet[Popen[bytes]]" = WeakSet()  # the processes that loaded models have started


def python_command(module: str, descriptor: int) -> list[str]:
    """Calls that module's `main`. It finds the packages that we do, whatever its folder holds."""
    program = (
        f"import sys; sys.path[:] = {sys.path!r}; import {module}; {module}.main({descriptor})"
    )
    return [sys.executable, "-P", "-c", program]


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def end_helpers() -> None:
    """Before this process ends. In a container, no other might collect their exit status."""
    for helper in list(helpers):
        helper.kill()
        helper.wait()
