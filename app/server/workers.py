"""The first process's side: it starts the workers, and keeps them in step with its manager.

It alone loads models, answers for their status, and serves those that keep state or use a GPU.
"""

import asyncio
import logging
import socket
import subprocess
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from time import monotonic
from typing import Any

from app.context import RequestContext
from app.rollouts.shadow import Answered
from app.server.channel import Channel, Gone, sendable
from app.server.listening import Ports
from app.server.messages import FACTS, Forwarded, ModelRoutes, RoutingTable
from app.service import Reporting
from app.telemetry.metrics.report import IN_FLIGHT, Report, summed
from app.telemetry.metrics.series import forget
from app.transports.ports import claim
from engine.errors import EngineError
from engine.serving.lifecycle import State, VersionEvent
from engine.serving.lifecycle.status import HeldBack
from engine.serving.routing import Servable
from engine.system.processes import python_command

log = logging.getLogger(__name__)
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.5, 30.0  # before a replacement starts
_ROUTE_SECONDS, _SILENT_SECONDS = 10.0, 30.0  # a worker that takes longer is killed
_REPORT_SECONDS, _WATCH_SECONDS = 2.0, 5.0


class _Worker:
    def __init__(self, handler: object) -> None:
        self.line, theirs = socket.socketpair()
        with theirs:
            command = python_command("app.server.worker", theirs.fileno())
            self.process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
        self.channel, self.report = Channel(handler), Report()

    async def tell(self, name: str, *arguments: Any, seconds: float | None = None) -> Any:
        """One that cannot do as it is told must not go on answering."""
        try:
            return await asyncio.wait_for(self.channel.call(name, *arguments), seconds)
        except Gone:
            pass
        except (TimeoutError, EngineError) as error:
            log.error(
                "Process %d is killed, for it failed to %s: %r", self.process.pid, name, error
            )
            self.process.kill()
        return None

    async def watch(self) -> None:
        """Notices a hang, and keeps the counts that a crash would lose."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            self.report = await self.tell("report", seconds=_SILENT_SECONDS) or self.report


class Workers(Reporting):
    def __init__(self) -> None:
        self._workers: set[_Worker] = set()  # those that have their settings
        self._servables: dict[int, Servable] = {}  # that they may hold, by key
        self._ended = Report()  # the counts of those that have gone
        self._may_listen, self._is_stopping = asyncio.Event(), False
        self._claims = ExitStack()
        self._keepers: list[asyncio.Task[None]] = []
        self._prepared: list[asyncio.Event] = []
        self._listening: list[asyncio.Event] = []

    def start(self, ports: Ports) -> None:
        self._ports, self._service = ports, ports.pipeline.service
        settings = self._service.settings
        self._service.manager.observers.append(self._version_changed)
        self._service.manager.transitions.guard = self._guard
        for protocol, port in (("gRPC", settings.port), ("REST", settings.rest_api_port)):
            if port and settings.processes > 1:
                self._claims.enter_context(claim(settings.host, port, protocol))
        for _ in range(settings.processes - 1):
            self._prepared.append(prepared := asyncio.Event())
            self._listening.append(listening := asyncio.Event())
            self._keepers.append(asyncio.create_task(self._keep(prepared, listening)))

    async def wait_until_prepared(self) -> None:
        await asyncio.gather(*(each.wait() for each in self._prepared))

    async def listen(self) -> None:
        self._claims.close()  # the first process listens, which others can see
        await self.follow_routes()
        self._may_listen.set()
        await asyncio.gather(*(each.wait() for each in self._listening))

    async def drain(self) -> None:
        self._is_stopping, settings = True, self._service.settings
        for worker in self._workers:
            worker.process.terminate()
        if self._keepers:
            seconds = settings.shutdown_delay_seconds + settings.shutdown_grace_seconds + 2
            await asyncio.wait(self._keepers, timeout=seconds)

    async def prepare(self, servable: Servable) -> None:
        if servable.package:
            self._servables[servable.key] = servable
            await asyncio.gather(*(self._prepare(worker, servable) for worker in self._workers))

    async def follow_routes(self) -> None:
        changed = self._service.manager.rerouted
        if self._workers:
            # A reload's caller may leave, but its change has been made here.
            told = self._tell_all("route", self._table(changed), seconds=_ROUTE_SECONDS)
            changed.clear()
            await asyncio.shield(told)

    async def usage(self) -> list[dict[int, float]]:
        return list(filter(None, await self._tell_all("usage", seconds=_ROUTE_SECONDS)))

    async def _guard(self, servable: Servable) -> None:
        lists = await self._tell_all("samples", servable.name, seconds=_SILENT_SECONDS)
        others = [sample for samples in lists for sample in samples or ()]
        try:
            count = await self._ports.pipeline.trials.check(servable, others)
        except HeldBack:
            self._service.metrics.held_back[servable.name,] += 1
            raise
        which = servable.version, servable.name
        if count:
            log.info("Version %d of %r has answered %d recent requests", *which, count)
        else:
            log.warning("Version %d of %r goes unchecked: the guard has no request to try", *which)

    async def take_shadow_copy(self, answered: Answered) -> None:
        self._ports.pipeline.trials.shadows.offer(answered)

    async def release(self, servable: Servable) -> None:
        self._servables.pop(servable.key, None)
        successor = self._service.router.routes(servable.name).available.get(servable.version)
        await self._tell_all("release", servable.key, bool(successor and successor.is_dormant))

    async def reports(self) -> list[Report]:
        async def ask(worker: _Worker) -> None:
            with suppress(TimeoutError, Gone):  # its last one stands
                worker.report = await asyncio.wait_for(
                    worker.channel.call("report"), _REPORT_SECONDS
                )

        await asyncio.gather(*map(ask, self._workers))
        return [summed([self._ended, *(worker.report for worker in self._workers)])]

    async def take_last_report(self, pid: int, report: Report) -> None:
        for worker in self._workers:
            if worker.process.pid == pid:
                worker.report = report

    async def answer(self, request: Forwarded) -> tuple[Any, dict[str, Any]]:
        """Gives the reply or the error, and what the worker needs to count and log it."""
        pipeline, address = self._ports.pipeline, request.address
        context = RequestContext(request.protocol, self._service.settings, address.headers.get)
        vars(context).update(request.facts)
        try:
            endpoint = self._ports.listeners[request.protocol].endpoint_for(address)
            reply = await pipeline.answer(endpoint, context, request.body)
        except Exception as error:
            reply = sendable(error)
        finally:
            pipeline.release(context)
        return reply, {name: getattr(context, name) for name in FACTS}

    async def _keep(self, prepared: asyncio.Event, listening: asyncio.Event) -> None:
        pause = _FIRST_PAUSE_SECONDS
        while not self._is_stopping:
            started = monotonic()
            try:
                await self._run(_Worker(self), prepared, listening)
            except OSError as error:
                log.error("A process cannot be started: %s", error)
            prepared.set()  # the others serve meanwhile
            listening.set()
            if monotonic() - started > _LONGEST_PAUSE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ports.stopping.wait(), pause)
                return
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    async def _run(
        self, worker: _Worker, prepared: asyncio.Event, listening: asyncio.Event
    ) -> None:
        await worker.channel.connect(worker.line)
        joining = asyncio.create_task(self._join(worker, prepared, listening))
        watching = asyncio.create_task(worker.watch())
        await worker.channel.serve()
        joining.cancel()
        watching.cancel()
        self._workers.discard(worker)
        self._ended = summed([self._ended, worker.report | {IN_FLIGHT: {}}])
        status = await asyncio.to_thread(worker.process.wait)
        if not (self._is_stopping or self._ports.stopping.is_set()):
            log.error(
                "Process %d ended with status %d, and is replaced", worker.process.pid, status
            )

    async def _join(
        self, worker: _Worker, prepared: asyncio.Event, listening: asyncio.Event
    ) -> None:
        # Only one process can listen on a Unix socket.
        await worker.tell("set_up", replace(self._service.settings, grpc_socket_path=""))
        self._workers.add(worker)
        for key in list(self._servables):
            if servable := self._servables.get(key):
                await self._prepare(worker, servable)
        prepared.set()
        await self._may_listen.wait()
        if self._is_stopping:
            worker.process.terminate()
        else:
            await worker.tell("route", self._table(self._service.router.names()))
            await worker.tell("listen")
        listening.set()

    async def _prepare(self, worker: _Worker, servable: Servable) -> None:
        assert servable.package
        await worker.tell(
            "load", servable.key, servable.name, servable.version, servable.package.paths
        )

    async def _tell_all(
        self, name: str, *arguments: Any, seconds: float | None = None
    ) -> list[Any]:
        return await asyncio.gather(
            *(w.tell(name, *arguments, seconds=seconds) for w in self._workers)
        )

    def _table(self, names: Iterable[str]) -> RoutingTable:
        service, models = self._service, {}
        for name in names:
            routes = service.router.routes(name)
            keys = {version: servable.key for version, servable in routes.available.items()}
            models[name] = ModelRoutes(keys, routes.choices)
        return RoutingTable(models, service.copying, service.ready, service.live)

    def _version_changed(self, event: VersionEvent) -> None:
        for report in (self._ended, *(worker.report for worker in self._workers)):
            if event.is_eviction:
                held = [report.get(each.name, {}) for each in self._service.metrics.histograms()]
                forget(held, event.name, event.version)
            elif event.status.state is State.END:
                forget(report.values(), event.name, event.version)
