"""A loaded version, which requests lease."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from time import monotonic
from typing import ClassVar

from engine.compile.package import Package
from engine.runtime.model import Model
from engine.serving.batching import SignatureScheduler


@dataclass(eq=False)
class Servable:
    """Leased and released on the event loop."""

    is_dormant: ClassVar[bool] = False
    name: str
    version: int
    model: Model
    schedulers: Mapping[str, SignatureScheduler]  # by signature name
    package: Package | None = None  # if other processes may serve it too
    is_remote: bool = False  # a mere placeholder: only another process can answer
    key: int = field(default_factory=count().__next__)  # a version may be read twice
    leases: int = 0
    last_used: float = field(default_factory=monotonic)
    _drained: asyncio.Event | None = None

    @property
    def has_state(self) -> bool:
        """Whether a second copy of it would answer differently."""
        return any(each.stateful or each.is_seeded for each in self.model.signatures.values())

    def release(self) -> None:
        self.leases -= 1
        if self._drained and not self.leases:
            self._drained.set()

    async def drain(self) -> None:
        """Wait for the last lease to end. The router must have stopped giving them out."""
        if self.leases:
            self._drained = asyncio.Event()
            await self._drained.wait()


class Dormant(Servable):
    """Stands in the routes for a version that loads when a request asks for it."""

    is_dormant = True

    def __init__(
        self, name: str, version: int, directory: Path | None = None, nbytes: int = 0
    ) -> None:
        super().__init__(name, version, Model(Path(), {}, {}), {})
        self.directory, self.nbytes = directory, nbytes  # known once it has loaded
