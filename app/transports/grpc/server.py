"""Listens for gRPC."""

import math
import re
from functools import partial
from typing import Any

import grpc

from app.config.settings import Settings
from app.endpoints import Address, Endpoint, InferenceEndpoint
from app.pipeline import Pipeline
from app.protocols.open_inference import grpc as open_inference
from app.protocols.tfserving import grpc as tf_serving
from app.security.tls import Certificates, Pem
from app.transports.addresses import host_and_port
from app.transports.grpc.arrivals import Arrivals
from app.transports.grpc.core import Rpc, Transport
from app.transports.grpc.dispatcher import CORE_SIZE_LIMIT, GrpcDispatcher
from app.transports.grpc.standard import StandardServices
from app.transports.open_files import connections_per_port
from engine.errors import Unavailable

_SERVICES = tf_serving.SERVICES | open_inference.SERVICES
_MAX_PENDING_CALLS = 16384
_LEAST_READ_BYTES = 16 << 20


class Server:
    def __init__(self, pipeline: Pipeline) -> None:
        service = pipeline.service
        settings = self._settings = service.settings
        self._certificates = service.certificates
        self._credentials: list[Any] = []  # the core only borrows them
        self._arrivals, self._standard = Arrivals(service), StandardServices(service, _SERVICES)
        answer = GrpcDispatcher(pipeline, self._arrivals).answer
        handlers = self._standard.handlers | {
            f"/{name}/{method}".encode(): partial(answer, endpoint)
            for name, methods in _SERVICES.items()
            for method, endpoint in methods.items()
        }
        self._transport = Transport(
            lambda rpc: handlers.get(rpc.method, _unknown_method)(rpc), _options(settings)
        )

    async def start(self) -> None:
        settings = self._settings
        if settings.port:
            self._listen(host_and_port(settings.host or "::", settings.port), "host or port")
        if settings.grpc_socket_path:
            self._listen(f"unix:{settings.grpc_socket_path}", "grpc_socket_path")
        self._transport.start()

    def _listen(self, address: str, setting: str) -> None:
        # Each address needs its own, which remembers the certificate that it last gave.
        self._credentials.append(_credentials(self._settings, self._certificates))
        if not self._transport.listen(address, self._credentials[-1]):
            keys = ", or check ssl_config_file" if self._settings.ssl_config_file else ""
            raise Unavailable(f"Cannot listen for gRPC on {address}. Change {setting}{keys}.")

    def endpoint_for(self, address: Address) -> Endpoint | InferenceEndpoint:
        _, service, method = address.target.decode().split("/")
        return _SERVICES[service][method]

    def end_slow_transfers(self, now: float) -> None:
        self._arrivals.end_slow_ones(now)

    async def stop(self, grace_seconds: float) -> None:
        await self._arrivals.lull()
        await self._transport.stop(grace_seconds)


async def _unknown_method(rpc: Rpc) -> None:
    rpc.finish(None, "UNIMPLEMENTED", "There is no such method.")


def _options(settings: Settings) -> list[tuple[str, Any]]:
    # gRPC refuses a longer message unread, but only our own refusal can name the setting.
    read_bytes = max(2 * settings.max_request_bytes, _LEAST_READ_BYTES)
    options: dict[str, Any] = {
        CORE_SIZE_LIMIT: min(read_bytes, 2**31 - 1),
        "grpc.max_allowed_incoming_connections": connections_per_port(
            settings.share(settings.max_connections)
        ),
        "grpc.server_handshake_timeout_ms": math.ceil(
            min(settings.max_transfer_seconds, 120) * 1e3
        ),
        "grpc.so_reuseport": int(settings.processes > 1),  # else a second server could share it
        # Past these, gRPC itself ends a burst's calls as CANCELLED, which clients do not retry.
        "grpc.server.max_pending_requests": _MAX_PENDING_CALLS,
        "grpc.server.max_pending_requests_hard_limit": 2 * _MAX_PENDING_CALLS,
    }
    if age := settings.grpc_max_connection_age_seconds:
        options["grpc.max_connection_age_ms"] = math.ceil(age * 1000)
    for argument in filter(None, settings.grpc_channel_arguments.split(",")):
        key, _, value = (part.strip() for part in argument.partition("="))
        is_integer = re.fullmatch("-?[0-9]{1,10}", value) and abs(int(value)) < 1 << 31
        options[key] = int(value) if is_integer else value
    return list(options.items())


def _credentials(settings: Settings, certificates: Certificates) -> Any:
    if settings.use_alts_credentials:
        return grpc.alts_server_credentials()
    if (used := certificates.grpc) is None:
        return None

    def configuration(pem: Pem) -> Any:
        return grpc.ssl_server_certificate_configuration([pem[:2]], pem.roots or None)

    def newer() -> Any:
        """Called at each handshake. The core keeps what it has if this is None, or no good."""
        nonlocal used
        previous, used = used, certificates.grpc
        return configuration(used) if used and used != previous else None

    return grpc.dynamic_ssl_server_credentials(configuration(used), newer, used.verifies_clients)
