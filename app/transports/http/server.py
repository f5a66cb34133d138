"""Listens for HTTP."""

import asyncio
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import uvicorn

from app.endpoints import Address, Endpoint, InferenceEndpoint
from app.pipeline import Pipeline
from app.security.tls import Certificates
from app.transports.http.connection import HttpProtocol
from app.transports.http.connection_limit import ConnectionLimit
from app.transports.http.dispatcher import HttpDispatcher
from app.transports.http.exchange import Exchange
from app.transports.open_files import connections_per_port
from app.transports.ports import bound_socket
from engine.errors import Unavailable

_BACKLOG = 2048


class _Uvicorn(uvicorn.Server):
    def capture_signals(self) -> Any:
        return nullcontext()  # they are for the whole server


class Server:
    def __init__(self, pipeline: Pipeline) -> None:
        service, settings = pipeline.service, pipeline.service.settings
        self._socket = bound_socket(
            settings.host, settings.rest_api_port, "REST", settings.processes > 1
        )
        limit = ConnectionLimit(connections_per_port(settings.share(settings.max_connections)))
        self._dispatcher = HttpDispatcher(pipeline)
        answer: Any = self._dispatcher.answer
        protocol: Any = partial(HttpProtocol, service, answer, limit)
        config = uvicorn.Config(
            answer,
            http=protocol,
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
        )
        config.load()
        if context := service.certificates.rest:
            context.sni_callback = partial(_use_newest, service.certificates)
        config.ssl = context
        self._protocol, self._uvicorn = protocol, _Uvicorn(config)

    async def start(self) -> None:
        try:
            self._socket.listen(_BACKLOG)
        except OSError as error:  # it was taken while the models loaded
            raise Unavailable(f"Cannot listen for REST: {error.strerror}.") from error
        self._serving = asyncio.create_task(self._uvicorn.serve([self._socket]))
        while not (self._uvicorn.started or self._serving.done()):
            await asyncio.sleep(0)

    def endpoint_for(self, address: Address) -> Endpoint | InferenceEndpoint:
        return self._dispatcher.route(
            Exchange(address.method, address.target, address.headers, False)
        )

    def end_slow_transfers(self, now: float) -> None:
        connections: Any = self._uvicorn.server_state.connections
        for connection in list(connections):
            connection.end_if_slow(now)

    async def stop(self, grace_seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_seconds):
                await self._stop_listening()
                self._uvicorn.should_exit = True
                await self._serving

    async def _stop_listening(self) -> None:
        """Closing would reset the connections that the kernel has made and we have not taken."""
        waiting = []
        with suppress(OSError):
            while True:
                waiting.append(self._socket.accept()[0])
        for server in self._uvicorn.servers:
            server.close()
        config, state = self._uvicorn.config, self._uvicorn.server_state
        protocol = partial(self._protocol, server_state=state)
        take = partial(asyncio.get_running_loop().connect_accepted_socket, protocol, ssl=config.ssl)
        await asyncio.gather(*map(take, waiting), return_exceptions=True)


def _use_newest(certificates: Certificates, connection: Any, *_: object) -> None:
    connection.context = certificates.rest
