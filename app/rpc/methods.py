"""Wraps a protocol's handlers with what every call needs: deadline, errors and metrics."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from app.call import Call
from app.errors import describe
from app.service import Service, off_loop_if_large
from engine.errors import InvalidInput
from engine.protos import POOL, Message, message_class


@dataclass(frozen=True)
class Method:
    # Answers with a message, the fields of one, or its bytes.
    handler: Callable[[Service, Call, Any], Awaitable[Message]]
    api: str = ""  # as metrics name it; empty unless a model is run
    parse: Callable[[bytes], Any] | None = None  # replaces the request message's own parser


def service_handler(service: Service, name: str, methods: dict[str, Method]) -> Any:
    declared = POOL.FindServiceByName(name).methods
    handlers = {each.name: _handler(service, each, methods[each.name]) for each in declared}
    return grpc.method_handlers_generic_handler(name, handlers)


def _handler(service: Service, declared: Any, method: Method) -> Any:
    parse = method.parse or message_class(declared.input_type.full_name).FromString
    response_class = message_class(declared.output_type.full_name)
    handler, api, finish = method.handler, method.api, service.metrics.finish

    async def answer(data: bytes, context: Any) -> bytes:
        call, code = Call("grpc", api), "OK"
        if (seconds := context.time_remaining()) is not None:
            call.deadline = call.started + seconds
        try:
            try:
                request = await off_loop_if_large(len(data), parse, data)
            except DecodeError:
                raise InvalidInput(f"The message is no {declared.input_type.name}.") from None
            response = await handler(service, call, request)
            if type(response) is dict:
                response = response_class(**response)
            return response if type(response) is bytes else response.SerializeToString()
        except asyncio.CancelledError:
            code = "CANCELLED"
            raise
        except Exception as error:
            code, message = describe(error)
        finally:
            if api:
                finish(call, code)
        return await context.abort(grpc.StatusCode[code], message)

    return grpc.unary_unary_rpc_method_handler(answer)
