"""A further process on the server's ports. It follows the first, and ends with it."""

import asyncio
import logging
import math
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvloop

from app.config.settings import Settings
from app.context import RequestContext, Target
from app.endpoints import Access, Call, Endpoint, InferenceEndpoint
from app.pipeline import Pipeline
from app.rollouts.guard import Sample
from app.server.assembly import assemble
from app.server.channel import Channel, Gone
from app.server.interpreter import tune_interpreter
from app.server.listening import Ports
from app.server.messages import FACTS, Forwarded, RoutingTable
from app.service import Service
from app.telemetry import logs
from app.telemetry.metrics.report import Report, report_of
from app.telemetry.metrics.series import families_of, forget
from app.telemetry.tracing import start_tracing
from engine import Model
from engine.compile.isolation import Nursery
from engine.compile.package import Package
from engine.serving.lifecycle.memory import Releaser
from engine.serving.lifecycle.replicas import Replicas
from engine.serving.lifecycle.status import HeldBack
from engine.serving.routing import Servable
from engine.system.priority import give_way_to_requests
from engine.system.processes import die_with_parent

log = logging.getLogger(__name__)


class _Remote(Exception):
    """The version is the first process's alone."""


class _Service(Service):
    is_first_ready = False

    @property
    def ready(self) -> bool:
        return self.is_first_ready and not self.draining

    def lease(self, context: RequestContext, target: Target) -> Servable:
        if (servable := super().lease(context, target)).is_remote:
            raise _Remote
        return servable


class _Pipeline(Pipeline):
    channel: Channel

    async def dispatch(
        self,
        call: Call,
        endpoint: Endpoint | InferenceEndpoint,
        context: RequestContext,
        body: bytes,
    ) -> Any:
        if isinstance(endpoint, InferenceEndpoint) or endpoint.access is Access.OPEN:
            with suppress(_Remote):
                return await self.answer(endpoint, context, body)
        self.release(context)  # a placeholder's lease would hold up the load that replaces it
        context.routing_key()  # a gRPC call's metadata stays here
        context.version = ""  # the first process chooses again, and may find none
        facts = {name: getattr(context, name) for name in FACTS}
        request = Forwarded(context.protocol, call.address(), body, facts)
        reply, facts = await self.channel.call("answer", request)
        vars(context).update(facts)
        if isinstance(reply, Exception):
            raise reply
        return reply


class _Follower:
    """Its coroutines are what the first process can call."""

    def __init__(self) -> None:
        self.channel, self._releaser = Channel(self), Releaser()
        self._loads: dict[int, asyncio.Future[None]] = {}
        self._servables: dict[int, Servable] = {}
        self._threads = ThreadPoolExecutor(1, "load", give_way_to_requests)

    async def set_up(self, settings: Settings) -> None:
        with logs.held_back() as configure_logs:
            configure_logs(settings.log_format, settings.log_level)
        logging.getLogger("native").setLevel(logging.WARNING)  # the first has named the kernels
        self._service, self._loader = assemble(_Service, settings, Nursery(), Replicas())
        self._service.tracer = start_tracing(is_first_process=False)
        pipeline = _Pipeline(self._service)
        pipeline.channel, self._ports = self.channel, Ports(pipeline)
        self._trials = pipeline.trials
        self._trials.shadows.pass_on = partial(self.channel.call, "take_shadow_copy")
        await self._ports.prepare()

    async def load(self, key: int, name: str, version: int, paths: list[str]) -> None:
        def replicate() -> None:
            try:
                self._servables[key] = self._loader.replicate(name, version, Package.at(paths))
            except Exception as error:
                log.error(
                    "Version %d of %r is served by one process fewer: %r", version, name, error
                )

        if key not in self._loads:
            self._loads[key] = asyncio.get_running_loop().run_in_executor(self._threads, replicate)
        await asyncio.shield(self._loads[key])
        if servable := self._servables.get(key):
            with suppress(HeldBack):  # only to warm it: the first process has decided
                await self._trials.check(servable)
        self._releaser.release_soon()

    async def route(self, table: RoutingTable) -> None:
        service = self._service
        for name, (versions, choices) in table.models.items():
            for version, key in versions.items():
                if key not in self._servables:
                    remote = Servable(name, version, Model(Path(), {}, {}), {}, is_remote=True)
                    self._servables.setdefault(key, remote)
            available = {version: self._servables[key] for version, key in versions.items()}
            service.router.add(name).set(available, choices)
        service.set_copying(table.copying)
        service.is_first_ready, service.live = table.is_ready, table.is_live

    async def usage(self) -> dict[int, float]:
        held = {key: each for key, each in self._servables.items() if not each.is_remote}
        return {key: math.inf if each.leases else each.last_used for key, each in held.items()}

    async def samples(self, name: str) -> list[Sample]:
        return self._trials.samples.recent(name)

    async def release(self, key: int, is_evicted: bool) -> None:
        if loading := self._loads.pop(key, None):
            await loading
        if servable := self._servables.pop(key, None):
            try:
                await servable.drain()
            finally:
                metrics, version = self._service.metrics, servable.version
                if version not in self._service.router.add(servable.name).available:
                    forget(families_of(metrics), servable.name, version)
                elif is_evicted:
                    forget(metrics.histograms(), servable.name, version)
                if not servable.is_remote:
                    self._releaser.release_soon(servable)

    async def report(self) -> Report:
        return report_of(self._service.metrics, self._service.router)

    async def listen(self) -> None:
        await self._ports.open()
        self._life = asyncio.create_task(self._live())

    async def _live(self) -> None:
        await self._ports.stopping.wait()
        await self._ports.drain()
        self._service.close()
        with suppress(Gone):
            await self.channel.call("take_last_report", os.getpid(), await self.report())
        os._exit(0)


async def _follow(line: socket.socket) -> None:
    channel = _Follower().channel
    await channel.connect(line)
    await channel.serve()


def main(descriptor: int) -> None:
    die_with_parent()
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    logs.start_logging()
    tune_interpreter()
    uvloop.new_event_loop().run_until_complete(_follow(socket.socket(fileno=descriptor)))
    os._exit(0)
