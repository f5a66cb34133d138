"""A loaded version, which requests lease."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count

from engine.compile.package import Package
from engine.runtime.model import Model
from engine.serving.batching import SignatureScheduler


@dataclass(eq=False)
class Servable:
    """Leased and released on the event loop."""

    name: str
    version: int
    model: Model
    schedulers: Mapping[str, SignatureScheduler]  # by signature name
    package: Package | None = None  # if other processes may serve it too
    is_remote: bool = False  # a mere placeholder: only another process can answer
    is_dormant: bool = False  # a mere placeholder: the version loads when a request asks for it
    key: int = field(default_factory=count().__next__)  # a version may be read twice
    leases: int = 0
    _drained: asyncio.Event | None = None

    def release(self) -> None:
        self.leases -= 1
        if self._drained and not self.leases:
            self._drained.set()

    async def drain(self) -> None:
        """Wait for the last lease to end. The router must have stopped giving them out."""
        if self.leases:
            self._drained = asyncio.Event()
            await self._drained.wait()
