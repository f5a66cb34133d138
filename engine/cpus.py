"""How many cores this process may really use, and which threads get them first."""

import math
import os
import sys
from contextlib import suppress

from engine import cgroups

_NICER_BY = 5  # a third of the usual share of a contested core: a flood cannot starve the models


def available_cpus() -> int:
    """The cores that we may run on, or the container's CPU quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cgroups.cpu_quota()))


def give_way_to_requests() -> None:
    """Lower the priority of this thread, and of those that it starts.

    Reading and decoding requests is serial, so delaying it leaves other cores with nothing to do.
    """
    if sys.platform == "linux" and available_cpus() > 1:  # elsewhere, threads share one priority
        with suppress(OSError):  # a sandbox may forbid it
            usual = os.getpriority(os.PRIO_PROCESS, os.getpid())
            os.setpriority(os.PRIO_PROCESS, 0, usual + _NICER_BY)
