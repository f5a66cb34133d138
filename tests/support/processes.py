"""Watches processes that are not this one's to wait for."""

from contextlib import suppress

import psutil


def has_ended(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True
