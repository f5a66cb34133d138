"""What the manager knows of one model."""

import asyncio
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field

from engine.serving.lifecycle.config import ModelConfig
from engine.serving.lifecycle.status import State, VersionEvent, VersionStatus
from engine.serving.routing import Servable
from engine.serving.routing.routes import Routes, Wishes
from engine.serving.sources.source import VersionSource


@dataclass(eq=False)
class ManagedModel:
    name: str
    source: VersionSource
    routes: Routes
    announce: Callable[[VersionEvent], None]
    note_routes: Callable[[str], None]  # is told the name whenever they change
    config: ModelConfig | None = None  # None once the model is dropped
    statuses: dict[int, VersionStatus] = field(default_factory=dict)
    is_awaited: bool = False  # it was wanted at the start, and has not served since
    scanned_for: ModelConfig | None = None  # the config under which it was last looked for
    has_loaded: bool = False  # some version has been in memory
    retries_all: bool = False  # the versions that failed get another try, once
    # Under this config, whether the guard lets each version take traffic.
    verdicts: dict[int, bool] = field(default_factory=dict)
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # held while versions come or go
    look_again: asyncio.Event = field(default_factory=asyncio.Event)

    def configure(self, config: ModelConfig | None) -> None:
        if config != self.config:
            if self.config and config and self.config.is_guarded > config.is_guarded:
                self.retries_all = True
            for version in self.held_back():
                self.set_status(version, VersionStatus(State.AVAILABLE))
            self.config, self.verdicts = config, {}
            self.is_awaited &= config is not None
            self.publish(self.routes.available)
            self.look_again.set()

    def publish(self, available: Mapping[int, Servable]) -> None:
        wishes = self.config.wishes(available) if self.config else Wishes()
        self.routes.update(available, wishes, self._barred(available.keys()))
        self.is_awaited &= self.routes.default is None
        self.note_routes(self.name)

    def _barred(self, available: Set[int]) -> set[int]:
        """One that has stood by, as a shadow or without a share, has not met recent requests."""
        config, serving = self.config, self.routes.choices.default
        is_guarded = config and config.is_guarded and self.has_loaded
        if not is_guarded or serving is None or serving not in available:
            return set()
        newer = (v for v in available if v > serving and not self.routes.takes_traffic(v))
        return {version for version in newer if not self.verdicts.get(version)}

    def awaiting_guard(self) -> set[int]:
        """The available versions that should now take traffic, once they have been checked."""
        available = self.routes.available.keys()
        if not (self.config and (barred := self._barred(available))):
            return set()
        return barred & self.config.wishes(available).asked(available).keys() - self.verdicts.keys()

    def held_back(self) -> list[int]:
        """The available versions that have failed that check."""
        return [
            v for v, passed in self.verdicts.items() if not passed and v in self.routes.available
        ]

    @property
    def is_dormant(self) -> bool:
        """Whether it has versions, and none of them is in memory."""
        available = self.routes.available
        return bool(available) and all(each.is_dormant for each in available.values())

    def may_defer_loads(self) -> bool:
        """A model in use must not find out at a request that its new version is broken."""
        config = self.config
        if not config or not config.on_demand or config.loads_at_once:
            return False
        is_in_memory = bool(self.routes.available) and not self.is_dormant
        return not is_in_memory and not (config.is_guarded and self.has_loaded)

    def unmet_wishes(self) -> list[str]:
        """Why the split or the shadow is not as asked, unless a load is about to put it right."""
        config, source, faults = self.config, self.source, []
        if config is None:
            return []
        for version in sorted(config.named() - self.routes.available.keys()):
            if version not in source.stored and self.scanned_for is config:
                faults.append(f"Model {self.name!r} has no version {version}.")
            elif (candidate := source.candidates.get(version)) and candidate.attempts:
                faults.append(f"Version {version} of {self.name!r} did not load: see its status.")
        for version in self.held_back():
            faults.append(f"Version {version} of {self.name!r} is held back: see its status.")
        is_loading = self.scanned_for is not config or source.candidates.keys() - source.stalled()
        if self.routes.available.keys() == {config.shadow_version} and not is_loading:
            faults.append(f"Model {self.name!r} has no other version than its shadow.")
        return faults

    def set_status(self, version: int, status: VersionStatus) -> None:
        if status != self.statuses.get(version):
            self.statuses[version] = status
            self.announce(VersionEvent(self.name, version, status))

    def set_candidate_status(self, version: int, status: VersionStatus) -> None:
        if version not in self.routes.available:  # it goes on serving through a second reading
            self.set_status(version, status)
