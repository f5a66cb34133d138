"""Keeps the decoding and encoding of large messages off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from engine.system.cgroups import available_cpus

T = TypeVar("T")
LARGE_BYTES = 256 << 10  # more than this would hold up the event loop
# Most parsers hold the GIL, so more threads would only keep it from the loop and the workers.
THREADS = min(available_cpus() // 2, 2) or 1
_EXECUTOR = ThreadPoolExecutor(THREADS, "codec")


async def offload(size: int, function: Callable[..., T], *arguments: Any) -> T:
    if size < LARGE_BYTES:
        return function(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_EXECUTOR, function, *arguments)
