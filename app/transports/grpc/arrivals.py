"""Calls that have begun, but whose message has not been read."""

import asyncio
from collections import Counter
from time import monotonic

from app.service import Service
from app.transports.grpc.core import Rpc
from app.transports.grpc.peers import Meters
from engine.errors import DeadlineExceeded, EngineError, Unavailable

_LULL_SECONDS = 0.02
_MAX_WAIT_FOR_LULL = 1.0
_METER_SECONDS = 0.005
_COPIES = 2  # the core's pieces, and the whole that is made of them
_MAX_READING = 16384


class Arrivals:
    """The core shows a message only once it is whole, however many it is holding the start of.

    So while several are slow to come, their connections are metered. What those have received and
    not delivered counts against `max_buffered_bytes`.
    """

    def __init__(self, service: Service) -> None:
        self.gate: asyncio.Event | None = None
        self._at_gate = 0
        self._buffers, self._settings = service.buffers, service.settings
        self._reading: dict[Rpc, float] = {}  # and since when; the oldest first
        self._ended: dict[Rpc, EngineError] = {}
        self._meters, self._is_metering = Meters(), False
        self._received: dict[str, int] = {}  # by peer, at the last look
        self._unfinished = Counter[str]()

    async def receive(self, rpc: Rpc, now: float) -> bytes | None:
        if self._reading:
            if len(self._reading) >= _MAX_READING:
                raise Unavailable("Too many calls have yet to send a message. Try again shortly.")
            if not self._is_metering:
                self._meter_soon()
        self._reading[rpc] = now
        try:
            data = await rpc.receive()
        finally:
            if self._reading.pop(rpc, None) is None:
                raise self._ended.pop(rpc)
        if self._received and data:
            self._unfinished[rpc.peer] -= len(data)
        return data

    def end_slow_ones(self, now: float) -> None:
        seconds = self._settings.max_transfer_seconds
        message = f"The request did not arrive within max_transfer_seconds ({seconds:g})."
        for rpc in [rpc for rpc, since in self._reading.items() if since < now - seconds]:
            self._end(rpc, DeadlineExceeded(message))

    def _end(self, rpc: Rpc, error: EngineError) -> None:
        del self._reading[rpc]
        self._ended[rpc] = error
        rpc.task.cancel()

    def _meter_soon(self) -> None:
        self._is_metering = True
        pause = _METER_SECONDS * (1 + len(self._reading) / 256)  # each look walks them all
        asyncio.get_running_loop().call_later(pause, self._meter)

    def _meter(self) -> None:
        self._is_metering = False
        if len(self._reading) < 2:  # one alone always fits
            self._received, self._unfinished = {}, Counter()
            return
        self._meter_soon()
        before = monotonic() - _METER_SECONDS
        peers = {rpc: rpc.peer for rpc, since in self._reading.items() if since < before}
        earlier, self._received = self._received, self._meters.received(set(peers.values()))
        self._unfinished = +Counter(
            {p: self._unfinished[p] + n - earlier.get(p, n) for p, n in self._received.items()}
        )
        dropped = set()
        for peer, _ in self._unfinished.most_common():
            if _COPIES * self._unfinished.total() <= self._buffers.spare:
                break
            dropped.add(peer)
            del self._unfinished[peer]
        for rpc in list(peers)[1:]:  # the oldest stays, so that some call always succeeds
            if peers[rpc] in dropped:
                self._end(rpc, self._buffers.refusal())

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
