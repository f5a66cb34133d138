"""Wraps a protocol's handlers with what every call needs: key, deadline, errors and metrics."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from app.access_log import log_request
from app.buffers import SMALL_BYTES
from app.call import Call
from app.errors import describe
from app.logs import request_id
from app.rpc.arrivals import Arrivals
from app.service import Service, off_loop_if_large
from engine.errors import DeadlineExceeded, InvalidInput
from engine.protos import POOL, Message, message_class

_REQUEST_ID = "x-request-id"


@dataclass(frozen=True)
class Method:
    # Answers with a message, the fields of one, or its bytes.
    handler: Callable[[Service, Call, Any], Awaitable[Message]]
    api: str = ""  # as metrics name it; empty unless a model is run
    parse: Callable[[bytes], Any] | None = None  # replaces the request message's own parser
    is_open: bool = False  # a probe: it needs no key, and is not logged
    is_admin: bool = False


class Dispatcher(grpc.GenericRpcHandler):
    """Metadata is at hand here but slow to get later, so each method has a handler without it."""

    def __init__(
        self, service: Service, arrivals: Arrivals, services: dict[str, dict[str, Method]]
    ) -> None:
        self._handlers = {
            (f"/{name}/{declared.name}", has_id): _handler(
                service, arrivals, declared, methods[declared.name], has_id
            )
            for name, methods in services.items()
            for declared in POOL.FindServiceByName(name).methods
            for has_id in (False, True)
        }

    def service(self, details: Any) -> Any:
        return self._handlers.get(
            (details.method, _REQUEST_ID in dict(details.invocation_metadata))
        )


def _handler(
    service: Service, arrivals: Arrivals, declared: Any, method: Method, has_id: bool
) -> Any:
    parse = method.parse or message_class(declared.input_type.full_name).FromString
    response_class = message_class(declared.output_type.full_name)
    handler, api, finish = method.handler, method.api, service.metrics.finish
    keys, reading = None if method.is_open else service.keys, arrivals.reading
    is_logged = service.settings.log_requests and not method.is_open
    limit = f"max_transfer_seconds ({service.settings.max_transfer_seconds:g})"

    async def answer(_: object, context: Any) -> bytes:
        call, code, message = Call("grpc", api), "OK", ""
        given = dict(context.invocation_metadata()) if has_id or keys else {}
        if (seconds := context.time_remaining()) is not None:
            call.deadline = call.started + seconds
        try:
            if keys:
                sent = [given.get(name, "").encode() for name in ("authorization", "x-api-key")]
                keys.check(*sent, admin=method.is_admin)
            if arrivals.gate:
                await arrivals.wait_at_gate()
            reading[task := asyncio.current_task()] = call.started
            try:
                data = await context.read()
            finally:
                if reading.pop(task, None) is None:
                    raise DeadlineExceeded(f"The request did not arrive within {limit}.")
            if type(data) is not bytes:
                raise InvalidInput("The call ended without a message.")
            if len(data) >= SMALL_BYTES:
                service.buffers.take(call, len(data))
            try:
                request = await off_loop_if_large(len(data), parse, data)
            except DecodeError:
                raise InvalidInput(f"The message is no {declared.input_type.name}.") from None
            data = None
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
            if call.held:
                service.buffers.release(call)
            if api:
                finish(call, code)
            if message or is_logged or has_id:
                identity = request_id(given.get(_REQUEST_ID))
                context.set_trailing_metadata([(_REQUEST_ID, identity)])
                if is_logged or code == "INTERNAL":
                    log_request(call, identity, declared.name, code, message)
        data = request = None  # the traceback of `abort` keeps this frame until a collection
        return await context.abort(grpc.StatusCode[code], message)

    # The wire cannot tell this from a unary call, and the message is not read until it is wanted.
    return grpc.stream_unary_rpc_method_handler(answer)
