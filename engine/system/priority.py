"""Which threads get the cores first."""

import os
import sys
from contextlib import suppress

from engine.system.cgroups import available_cpus

_NICER_BY = 5  # a third of the usual share of a contested core: a flood cannot starve the models


def give_way_to_requests() -> None:
    """Lower the priority of this thread, and of those that it starts.

    Reading and decoding requests is serial, so delaying it leaves other cores with nothing to do.
    """
    if sys.platform == "linux" and available_cpus() > 1:  # elsewhere, threads share one priority
        with suppress(OSError):  # a sandbox may forbid it
            usual = os.getpriority(os.PRIO_PROCESS, os.getpid())
            os.setpriority(os.PRIO_PROCESS, 0, usual + _NICER_BY)
