"""Calls that have begun, but whose message has not been read."""

import asyncio
from time import monotonic
from typing import Any

_LULL_SECONDS = 0.02
_MAX_WAIT_FOR_LULL = 1.0


class Arrivals:
    def __init__(self) -> None:
        self.reading: dict[Any, float] = {}  # tasks that wait for their message, and since when
        self.gate: asyncio.Event | None = None
        self._at_gate = 0

    def end_slow_ones(self, before: float) -> None:
        for task in [task for task, since in self.reading.items() if since < before]:
            del self.reading[task]
            task.cancel()

    async def wait_at_gate(self) -> None:
        assert self.gate
        self._at_gate += 1
        await self.gate.wait()

    async def lull(self) -> None:
        """Hold new calls back until no more come, and for a moment after returning.

        When it stops, gRPC cancels the calls that it has received but not yet handed over. Held
        back, they are handed over quickly, and their clients wait instead of sending more.
        """
        self.gate, give_up = asyncio.Event(), monotonic() + _MAX_WAIT_FOR_LULL
        quiet_turns = 0
        while quiet_turns < 2 and monotonic() < give_up:
            seen = self._at_gate
            await asyncio.sleep(_LULL_SECONDS)
            quiet_turns = quiet_turns + 1 if self._at_gate == seen else 0
        asyncio.get_running_loop().call_later(_LULL_SECONDS, self.gate.set)
