"""Measures how long ready work waits for the event loop: by how late a timer fires."""

import asyncio
from time import monotonic, thread_time

from app.telemetry.metrics.series import Buckets

_BUSY_PAUSE, _IDLE_PAUSE = 0.05, 1.0
_BUSY_SHARE = 0.02  # of a core, that the loop's thread used during the last pause


async def watch_lag(lag: Buckets) -> None:
    pause = _IDLE_PAUSE
    while True:
        started, used = monotonic(), thread_time()
        await asyncio.sleep(pause)
        passed = monotonic() - started
        lag.observe(max(passed - pause, 0))
        pause = _BUSY_PAUSE if thread_time() - used > passed * _BUSY_SHARE else _IDLE_PAUSE
