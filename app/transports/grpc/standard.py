"""gRPC's own services: health and reflection. Their messages are imported on first use."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any

from google.protobuf.message import DecodeError

from app.service import Service
from app.transports.grpc.core import Handler, Rpc
from engine.protos import POOL, add_file

_HEALTH = "grpc.health.v1.Health"
_REFLECTIONS = [f"grpc.reflection.{version}.ServerReflection" for version in ("v1", "v1alpha")]
_WATCH_SECONDS = 0.1


class StandardServices:
    def __init__(self, service: Service, names: Iterable[str]) -> None:
        self._service, self._names = service, list(names)
        # TensorFlow Serving's health service knows the short names.
        self._healthy = {"", *self._names, *(name.rpartition(".")[2] for name in self._names)}
        self.handlers: dict[bytes, Handler] = {
            f"/{_HEALTH}/Check".encode(): _refusing_garbage(self._check),
            f"/{_HEALTH}/Watch".encode(): _refusing_garbage(self._watch),
            **{
                f"/{name}/ServerReflectionInfo".encode(): _refusing_garbage(self._reflect)
                for name in _REFLECTIONS
            },
        }

    async def _is_known(self, rpc: Rpc) -> bool:
        from grpc_health.v1.health_pb2 import HealthCheckRequest

        return HealthCheckRequest.FromString(await rpc.receive() or b"").service in self._healthy

    def _health(self, known: bool = True) -> bytes:
        from grpc_health.v1.health_pb2 import HealthCheckResponse

        status = "SERVING" if self._service.ready else "NOT_SERVING"
        return HealthCheckResponse(
            status=status if known else "SERVICE_UNKNOWN"
        ).SerializeToString()

    async def _check(self, rpc: Rpc) -> None:
        if await self._is_known(rpc):
            rpc.finish(self._health())
        else:
            rpc.finish(None, "NOT_FOUND", "There is no such service.")

    async def _watch(self, rpc: Rpc) -> None:
        """Ends with the news of a shutdown, which an open stream would hold up."""
        known = await self._is_known(rpc)
        told = b""
        while not self._service.draining:
            if (status := self._health(known)) != told:
                await rpc.send(told := status)
            await asyncio.sleep(_WATCH_SECONDS)
        rpc.finish(self._health(known))

    @cached_property
    def _reflection(self) -> Any:
        from grpc_health.v1 import health_pb2
        from grpc_reflection.v1alpha import reflection, reflection_pb2

        for module in (health_pb2, reflection_pb2):
            add_file(module.DESCRIPTOR.serialized_pb)
        add_file(_as_v1(reflection_pb2.DESCRIPTOR.serialized_pb))
        return reflection.ReflectionServicer([*self._names, _HEALTH, *_REFLECTIONS], POOL)

    async def _reflect(self, rpc: Rpc) -> None:
        from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest

        while (data := await rpc.receive()) is not None:
            request = ServerReflectionRequest.FromString(data)
            with suppress(KeyError):  # the pool finds a service's file, but not a method's
                method = POOL.FindMethodByName(request.file_containing_symbol)
                request.file_containing_symbol = method.containing_service.full_name
            for response in self._reflection.ServerReflectionInfo([request], None):
                response.original_request.ParseFromString(data)
                await rpc.send(response.SerializeToString())
        rpc.finish(None)


def _as_v1(v1alpha: bytes) -> bytes:
    """Reflection's versions differ only in their package, and grpcio has only the older."""
    from google.protobuf import descriptor_pb2, text_format

    kind = descriptor_pb2.FileDescriptorProto
    file = text_format.Parse(str(kind.FromString(v1alpha)).replace("v1alpha", "v1"), kind())
    file.ClearField("options")  # they call it deprecated
    return file.SerializeToString()


def _refusing_garbage(handler: Handler) -> Handler:
    async def guarded(rpc: Rpc) -> None:
        try:
            await handler(rpc)
        except DecodeError:
            rpc.finish(None, "INVALID_ARGUMENT", "The message cannot be parsed.")

    return guarded
