"""Finds files that a process has open for writing.

Only processes that this one may inspect are seen: not those of other containers, machines or users.
"""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from glob import iglob

from engine.errors import LoadError


class StillOpen(LoadError):
    """Closing a file changes nothing that a look at its folder would show."""


def refuse_open_files(real_paths: Collection[str]) -> None:
    for link in iglob("/proc/[0-9]*/fd/*") if real_paths else ():
        with suppress(OSError):  # it has just been closed
            if (path := os.readlink(link)) in real_paths and os.lstat(link).st_mode & stat.S_IWUSR:
                process = link.split("/")[2]
                raise StillOpen(f"{path} is not whole yet: process {process} is writing to it.")
