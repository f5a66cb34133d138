"""gRPC methods that take one message and give one, without running a model."""

from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.message import DecodeError

from app.context import RequestContext
from app.endpoints import Access, Endpoint, Handler
from app.offload import offload
from app.service import Service
from engine.errors import InvalidInput
from engine.protos import POOL, Message, message_class

# Answers with a message, or with the fields of one.
Method = Callable[[Service, RequestContext, Message], Awaitable[Message]]


def parsed(kind: Any, data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(f"The message is no {kind.DESCRIPTOR.name}.") from None


def unary(service_name: str, access: Access, **methods: Method) -> dict[str, Endpoint]:
    declared = POOL.FindServiceByName(service_name).methods_by_name
    return {name: Endpoint(_handler(declared[name], methods[name]), access) for name in methods}


def _handler(declared: Any, method: Method) -> Handler:
    request_kind = message_class(declared.input_type.full_name)
    response_kind = message_class(declared.output_type.full_name)

    async def handle(service: Service, context: RequestContext, data: bytes) -> bytes:
        request = await offload(len(data), parsed, request_kind, data)
        response = await method(service, context, request)
        return (
            response_kind(**response) if type(response) is dict else response
        ).SerializeToString()

    return handle
