"""How many cores this process may really use, and which threads get them first."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
# Each group of files holds a quota and its period: cgroup v2, then v1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
_NICER_BY = 5  # a third of the usual share of a contested core: a flood cannot starve the models


def available_cpus(cgroup: Path = _CGROUP) -> int:
    """The cores that we may run on, or the container's CPU quota if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such file, or the quota is "max"
            quota, period = map(int, " ".join((cgroup / n).read_text() for n in names).split())
            if quota > 0:
                return min(cores or 1, math.ceil(quota / period))
    return cores or 1


def give_way_to_requests() -> None:
    """Lower the priority of this thread, and of those that it starts.

    Reading and decoding requests is serial, so delaying it leaves other cores with nothing to do.
    """
    if sys.platform == "linux" and available_cpus() > 1:  # elsewhere, threads share one priority
        with suppress(OSError):  # a sandbox may forbid it
            usual = os.getpriority(os.PRIO_PROCESS, os.getpid())
            os.setpriority(os.PRIO_PROCESS, 0, usual + _NICER_BY)
