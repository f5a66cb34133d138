"""Listens for gRPC."""

import math
import re
from pathlib import Path
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from app.addresses import host_and_port
from app.config_files import read_ssl_config
from app.open_inference import rpc as open_inference
from app.rpc.arrivals import Arrivals
from app.rpc.methods import Dispatcher
from app.service import Service
from app.settings import Settings
from app.tfserving import rpc as tf_serving
from app.tls import tls_context
from engine.errors import Unavailable
from engine.protos import POOL

_SERVICES = tf_serving.SERVICES | open_inference.SERVICES
_MAX_PENDING_CALLS = 16384


class Server:
    def __init__(self, service: Service) -> None:
        settings = self._settings = service.settings
        self._credentials = _credentials(settings)
        self._server = server = grpc.aio.server(options=_options(settings))
        self._arrivals = Arrivals()
        server.add_generic_rpc_handlers([Dispatcher(service, self._arrivals, _SERVICES)])
        self._health = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        for module in (health_pb2, reflection_pb2):
            POOL.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
        names = [*_SERVICES, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(names, server, POOL)

    async def start(self) -> None:
        settings = self._settings
        if settings.port:
            self._listen(host_and_port(settings.host or "::", settings.port), "host or port")
        if settings.grpc_socket_path:
            self._listen(f"unix:{settings.grpc_socket_path}", "grpc_socket_path")
        # TensorFlow Serving's health service knows the short names.
        for name in (*_SERVICES, *(name.rpartition(".")[2] for name in _SERVICES)):
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()

    def _listen(self, address: str, setting: str) -> None:
        try:
            if self._credentials:
                self._server.add_secure_port(address, self._credentials)
            else:
                self._server.add_insecure_port(address)
        except RuntimeError as error:
            keys = ", or check ssl_config_file" if self._settings.ssl_config_file else ""
            raise Unavailable(
                f"Cannot listen for gRPC on {address}. Change {setting}{keys}."
            ) from error

    def end_slow_transfers(self, now: float) -> None:
        self._arrivals.end_slow_ones(now - self._settings.max_transfer_seconds)

    async def announce_shutdown(self) -> None:
        await self._health.enter_graceful_shutdown()

    async def stop(self, grace_seconds: float) -> None:
        await self._arrivals.lull()
        await self._server.stop(grace_seconds)


def _options(settings: Settings) -> list[tuple[str, Any]]:
    options: dict[str, Any] = {
        "grpc.max_receive_message_length": settings.max_request_bytes,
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
