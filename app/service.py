"""What all requests share."""

from abc import ABC, abstractmethod

from app.config.files import ModelList
from app.config.settings import Settings
from app.context import RequestContext, Target
from app.security.buffers import Buffers
from app.security.keys import Keys
from app.security.tls import Certificates
from app.telemetry.log_files import LogFiles
from app.telemetry.metrics import Metrics
from app.telemetry.metrics.report import Report
from app.telemetry.request_log import RequestLog
from app.telemetry.tracing import Tracer
from engine.serving.lifecycle import Manager
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.routing import Servable


class Reporting(Replicas, ABC):
    @abstractmethod
    async def reports(self) -> list[Report]: ...


class Service:
    def __init__(self, settings: Settings, metrics: Metrics, manager: Manager) -> None:
        self.settings, self.metrics = settings, metrics
        self.manager, self.router = manager, manager.router
        self.refusals: dict[str, str] = {}  # why a file's last edit was refused, by its setting
        self.draining = False  # shutting down, so connections are not kept alive
        self.keys = Keys(settings) if settings.api_keys_file or settings.admin_keys_file else None
        self.certificates = Certificates(settings)
        self.buffers = Buffers(settings)
        self.request_log = RequestLog(LogFiles(settings.max_request_log_bytes, settings.processes))
        self.tracer: Tracer | None = None
        metrics.refused_files = lambda: list(self.refusals)

    @property
    def ready(self) -> bool:
        is_short = self.settings.ready_needs_all_models and self.manager.missing()
        return not (self.draining or is_short) and self.manager.is_serving()

    async def other_reports(self) -> list[Report]:
        """The metrics of the server's other processes."""
        replicas = self.manager.replicas
        return await replicas.reports() if isinstance(replicas, Reporting) else []

    def configure(self, models: ModelList) -> list[str]:
        """Replace the list of models, and return the new names."""
        added = self.manager.configure(models.models)
        self.request_log.configs = models.logging
        return added

    def close(self) -> None:
        """Write out what the last requests left."""
        self.request_log.close()
        if self.tracer:
            self.tracer.close()

    def lease(self, context: RequestContext, target: Target) -> Servable:
        """At most once for a request. The pipeline releases it."""
        context.model = target.name
        servable = context.lease = self.router.lease(*target)
        context.version = servable.version
        return servable
