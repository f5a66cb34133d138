"""What the manager knows of one model."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from engine.serving.lifecycle.config import ModelConfig
from engine.serving.lifecycle.status import VersionEvent, VersionStatus
from engine.serving.routing import Servable
from engine.serving.routing.router import Routes
from engine.serving.sources.source import VersionSource


@dataclass(eq=False)
class ManagedModel:
    name: str
    source: VersionSource
    routes: Routes
    announce: Callable[[VersionEvent], None]
    config: ModelConfig | None = None  # None once the model is dropped
    statuses: dict[int, VersionStatus] = field(default_factory=dict)
    is_awaited: bool = False  # it was wanted at the start, and has not served since
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # held while versions come or go
    reconfigured: asyncio.Event = field(default_factory=asyncio.Event)

    def configure(self, config: ModelConfig | None) -> None:
        if config != self.config:
            self.config = config
            self.is_awaited &= config is not None
            self.publish(self.routes.available)
            self.reconfigured.set()

    def publish(self, available: Mapping[int, Servable]) -> None:
        self.routes.update(available, self.config.labels if self.config else {})
        self.is_awaited &= not available

    def set_status(self, version: int, status: VersionStatus) -> None:
        if status != self.statuses.get(version):
            self.statuses[version] = status
            self.announce(VersionEvent(self.name, version, status))

    def set_candidate_status(self, version: int, status: VersionStatus) -> None:
        if version not in self.routes.available:  # it goes on serving through a second reading
            self.set_status(version, status)
