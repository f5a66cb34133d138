"""Gives gRPC calls to the pipeline."""

import math
from collections.abc import Awaitable

from app.context import RequestContext
from app.endpoints import Address, Endpoint, InferenceEndpoint
from app.pipeline import REQUEST_ID, Pipeline
from app.security.buffers import SMALL_BYTES
from app.transports.grpc.arrivals import Arrivals
from app.transports.grpc.core import Rpc
from app.transports.grpc.peers import is_local
from engine.errors import InvalidInput, ResourceExhausted

CORE_SIZE_LIMIT = "grpc.max_receive_message_length"
_NO_DEADLINE_SECONDS = 1e9


class GrpcDispatcher:
    def __init__(self, pipeline: Pipeline, arrivals: Arrivals) -> None:
        self._pipeline, self._arrivals = pipeline, arrivals
        self._settings, self._buffers = pipeline.service.settings, pipeline.service.buffers
        is_overridden = CORE_SIZE_LIMIT in self._settings.grpc_channel_arguments
        self._largest = math.inf if is_overridden else self._settings.max_request_bytes

    async def answer(self, endpoint: Endpoint | InferenceEndpoint, rpc: Rpc) -> None:
        call = _GrpcCall(self, endpoint, rpc)
        context = RequestContext("grpc", self._settings, call.header)
        reply, code, message, _, identity = await self._pipeline.serve(call, context)
        rpc.finish(reply, code, message, [(REQUEST_ID.decode(), identity)] if identity else ())

    async def read(self, rpc: Rpc, context: RequestContext) -> bytes:
        if rpc.seconds_left < _NO_DEADLINE_SECONDS:
            context.deadline = context.started + rpc.seconds_left
        if self._arrivals.gate:
            await self._arrivals.wait_at_gate()
        data = await self._arrivals.receive(rpc, context.started)
        if data is None:
            raise InvalidInput("The call ended without a message.")
        if (size := len(data)) > self._largest:
            raise ResourceExhausted(
                f"Received message larger than max_request_bytes ({size} vs. {self._largest})"
            )
        if size >= SMALL_BYTES:
            self._buffers.take(context, size)
        return data


class _GrpcCall:
    __slots__ = ("_dispatcher", "_endpoint", "_metadata", "_rpc")

    def __init__(
        self, dispatcher: GrpcDispatcher, endpoint: Endpoint | InferenceEndpoint, rpc: Rpc
    ) -> None:
        self._dispatcher, self._endpoint, self._rpc = dispatcher, endpoint, rpc
        self._metadata = dict(rpc.metadata)

    def header(self, name: bytes) -> bytes | None:
        value = self._metadata.get(name.decode())
        return None if value is None else value.encode()

    def route(self) -> Endpoint | InferenceEndpoint:
        return self._endpoint

    def is_local(self) -> bool:
        return is_local(self._rpc.peer, self._metadata)

    def read(self, context: RequestContext) -> Awaitable[bytes]:
        return self._dispatcher.read(self._rpc, context)

    def address(self) -> Address:
        return Address(b"", self._rpc.method, {})
