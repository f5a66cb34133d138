"""Listens for gRPC."""

import math
import re
from pathlib import Path
from typing import Any

import grpc

from app.addresses import host_and_port
from app.config_files import read_ssl_config
from app.open_inference import rpc as open_inference
from app.rpc.arrivals import Arrivals
from app.rpc.methods import CORE_SIZE_LIMIT, method_handlers
from app.rpc.standard import StandardServices
from app.rpc.transport import Rpc, Transport
from app.service import Service
from app.settings import Settings
from app.tfserving import rpc as tf_serving
from app.tls import tls_context
from engine.errors import Unavailable

_SERVICES = tf_serving.SERVICES | open_inference.SERVICES
_MAX_PENDING_CALLS = 16384
_LEAST_READ_BYTES = 16 << 20


class Server:
    def __init__(self, service: Service) -> None:
        settings = self._settings = service.settings
        self._credentials = _credentials(settings)
        self._arrivals, self._standard = Arrivals(), StandardServices(_SERVICES)
        handlers = method_handlers(service, self._arrivals, _SERVICES) | self._standard.handlers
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
        if not self._transport.listen(address, self._credentials):
            keys = ", or check ssl_config_file" if self._settings.ssl_config_file else ""
            raise Unavailable(f"Cannot listen for gRPC on {address}. Change {setting}{keys}.")

    def end_slow_transfers(self, now: float) -> None:
        self._arrivals.end_slow_ones(now - self._settings.max_transfer_seconds)

    async def announce_shutdown(self) -> None:
        self._standard.stopping.set()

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
        "grpc.so_reuseport": 0,  # or a second server would silently share the port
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


def _credentials(settings: Settings) -> Any:
    if settings.use_alts_credentials:
        return grpc.alts_server_credentials()
    if settings.ssl_config_file:
        ssl = read_ssl_config(settings.ssl_config_file)
        key, chain, roots = (
            text.encode() for text in (ssl.server_key, ssl.server_cert, ssl.custom_ca)
        )
        return grpc.ssl_server_credentials([(key, chain)], roots or None, ssl.client_verify)
    if settings.tls_cert_file:
        tls_context(settings)  # says what is wrong with the files, which gRPC does not
        files = settings.tls_key_file, settings.tls_cert_file, settings.tls_client_ca_file
        key, chain, roots = (Path(file).read_bytes() if file else b"" for file in files)
        return grpc.ssl_server_credentials([(key, chain)], roots or None, bool(roots))
    return None
