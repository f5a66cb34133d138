"""What all requests share."""

import asyncio
import logging
import math
from abc import ABC, abstractmethod
from collections import Counter
from time import monotonic
from typing import Any

from app.config.settings import Settings
from app.context import RequestContext, Target
from app.model_control import Copying, ModelControl
from app.security.buffers import Buffers
from app.security.keys import Keys
from app.security.tls import Certificates
from app.telemetry.log_files import LogFiles
from app.telemetry.metrics import Metrics
from app.telemetry.metrics.report import Report
from app.telemetry.request_log import RequestLog
from app.telemetry.request_samples import RequestSamples
from app.telemetry.tracing import Tracer
from engine.errors import DeadlineExceeded, Unavailable
from engine.serving.batching import WorkerPool
from engine.serving.lifecycle import Manager
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.routing import Servable
from engine.serving.routing.servable import Dormant

log = logging.getLogger(__name__)
RELOAD_CALL = "reload_call"  # among the sources of refusals, which are otherwise named by a setting


class NotInMemory(Exception):
    """The version is dormant. The pipeline waits for its load, and asks again."""


class Reporting(Replicas, ABC):
    @abstractmethod
    async def reports(self) -> list[Report]: ...


class Service:
    def __init__(
        self, settings: Settings, metrics: Metrics, manager: Manager, pool: WorkerPool
    ) -> None:
        self.settings, self.metrics = settings, metrics
        self.manager, self.router, self.pool = manager, manager.router, pool
        self.models = ModelControl(settings, manager, self.set_copying)
        self.copying = Copying({}, set(), set())
        self._waiting = Counter[str]()  # requests, for each model that loads
        self.refusals: dict[str, str] = {}  # why a file's last edit was refused, by its setting
        self.draining = False  # shutting down, so connections are not kept alive
        self.has_lost_gpu, self.live = False, True
        self.keys = Keys(settings) if settings.api_keys_file or settings.admin_keys_file else None
        self.certificates = Certificates(settings)
        self.buffers = Buffers(settings)
        self.request_log = RequestLog(LogFiles(settings.max_request_log_bytes, settings.processes))
        self.request_samples = RequestSamples[Any]()
        self.tracer: Tracer | None = None

    @property
    def ready(self) -> bool:
        is_short = self.settings.ready_needs_all_models and self.manager.missing()
        return not (self.draining or self.has_lost_gpu or is_short) and self.manager.is_serving()

    @property
    def refused_files(self) -> set[str]:
        """The settings whose file has a bad edit."""
        return self.refusals.keys() - {RELOAD_CALL}

    async def other_reports(self) -> list[Report]:
        """The metrics of the server's other processes."""
        replicas = self.manager.replicas
        return await replicas.reports() if isinstance(replicas, Reporting) else []

    def set_copying(self, copying: Copying) -> None:
        self.copying, self.request_log.configs = copying, copying.logging
        self.request_samples.keep_only(copying.guarded)

    def note_refusal(self, source: str, message: str, detail: Exception | None = None) -> None:
        """An empty message says that the source is in order again."""
        if not message:
            self.refusals.pop(source, None)
        elif message != self.refusals.get(source) or source == RELOAD_CALL:
            self.refusals[source] = message
            self.metrics.refusals[source,] += 1
            log.error("%s", message, exc_info=detail)

    def close(self) -> None:
        """Write out what the last requests left."""
        self.request_log.close()
        if self.tracer:
            self.tracer.close()

    def lease(self, context: RequestContext, target: Target) -> Servable:
        """At most once for a request. The pipeline releases it, and handles NotInMemory."""
        context.model = target.name
        servable = self.router.lease(*target, context.routing_key)
        if servable.is_dormant:
            servable.release()
            raise NotInMemory(servable)
        context.lease, context.version = servable, servable.version
        servable.last_used = context.started
        return servable

    def name_version(self, context: RequestContext, target: Target) -> None:
        """For X-Model-Version: the one that would answer. The router's own lease loads nothing."""
        servable = self.router.lease(*target, context.routing_key)
        servable.release()
        context.version = servable.version

    async def await_load(self, context: RequestContext, dormant: Dormant) -> None:
        name = dormant.name
        if self._waiting[name] >= self.settings.for_model(name).max_queued_requests:
            raise Unavailable(f"Model {name!r} is loading, and max_queued_requests wait for it.")
        self._waiting[name] += 1
        seconds = None if context.deadline == math.inf else context.deadline - monotonic()
        try:
            await asyncio.wait_for(self.manager.wake(dormant), seconds)
        except TimeoutError:
            raise DeadlineExceeded(f"The deadline passed while {name!r} was loading.") from None
        finally:
            self._waiting[name] -= 1
