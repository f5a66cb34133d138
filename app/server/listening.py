"""One process's ports, from opening them to the end of their drain."""

import asyncio
import signal
from importlib import import_module
from time import monotonic
from typing import Protocol

from app.endpoints import Address, Endpoint, InferenceEndpoint
from app.pipeline import Pipeline

_SWEEP_SECONDS = 0.5


class Listener(Protocol):
    async def start(self) -> None: ...

    def endpoint_for(self, address: Address) -> Endpoint | InferenceEndpoint: ...

    def end_slow_transfers(self, now: float) -> None: ...

    async def stop(self, grace_seconds: float) -> None:
        """Take no more requests, and answer those that were accepted."""


class Ports:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self._service = pipeline, pipeline.service
        self.listeners: dict[str, Listener] = {}  # by protocol
        self.stopping = asyncio.Event()

    async def prepare(self) -> None:
        """Imported while the models load. gRPC is first, so that a REST probe speaks for both."""
        settings = self._service.settings
        for protocol, package, is_wanted in (
            ("grpc", "grpc", settings.port or settings.grpc_socket_path),
            ("rest", "http", settings.rest_api_port),
        ):
            if is_wanted:
                module = await asyncio.to_thread(import_module, f"app.transports.{package}.server")
                self.listeners[protocol] = module.Server(self.pipeline)

    async def open(self) -> None:
        service, settings = self._service, self._service.settings
        for listener in self.listeners.values():
            await listener.start()
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, self.stopping.set)
        self._chores = [asyncio.create_task(self._end_slow_transfers())]
        self._chores.append(asyncio.create_task(service.metrics.watch_event_loop()))
        if service.keys:
            self._chores.append(asyncio.create_task(service.keys.follow()))
        if settings.tls_cert_file or settings.ssl_config_file:
            self._chores.append(asyncio.create_task(service.certificates.follow()))

    async def drain(self) -> None:
        """Readiness fails from now on, and each HTTP answer closes its connection."""
        settings, self._service.draining = self._service.settings, True
        await asyncio.sleep(settings.shutdown_delay_seconds)
        stops = [each.stop(settings.shutdown_grace_seconds) for each in self.listeners.values()]
        await asyncio.gather(*stops)

    async def _end_slow_transfers(self) -> None:
        """One sweep costs requests less than a timer for each."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for listener in self.listeners.values():
                listener.end_slow_transfers(monotonic())
