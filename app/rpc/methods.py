"""Wraps a protocol's handlers with what every call needs: key, deadline, errors and metrics."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from app.access_log import log_request
from app.buffers import SMALL_BYTES
from app.call import Call
from app.errors import PermissionDenied, describe
from app.logs import request_id
from app.rpc.arrivals import Arrivals
from app.rpc.peers import is_local
from app.rpc.transport import Handler, Metadata, Rpc
from app.service import Service, off_loop_if_large
from engine.errors import InvalidInput, ResourceExhausted
from engine.protos import POOL, Message, message_class

CORE_SIZE_LIMIT = "grpc.max_receive_message_length"
_REQUEST_ID = "x-request-id"
_NO_DEADLINE_SECONDS = 1e9
_FASTER_THAN_JSON = 4  # protobuf is parsed at least that many times as fast, byte for byte


@dataclass(frozen=True)
class Method:
    # Answers with a message, the fields of one, or its bytes.
    handler: Callable[[Service, Call, Any], Awaitable[Message]]
    api: str = ""  # as metrics name it; empty unless a model is run
    parse: Callable[[bytes], Any] | None = None  # replaces the request message's own parser
    is_open: bool = False  # a probe: it needs no key, and is not logged
    is_admin: bool = False


def method_handlers(
    service: Service, arrivals: Arrivals, services: dict[str, dict[str, Method]]
) -> dict[bytes, Handler]:
    return {
        f"/{name}/{declared.name}".encode(): _handler(
            service, arrivals, declared, methods[declared.name]
        )
        for name, methods in services.items()
        for declared in POOL.FindServiceByName(name).methods
    }


def _handler(service: Service, arrivals: Arrivals, declared: Any, method: Method) -> Handler:
    parse = method.parse or message_class(declared.input_type.full_name).FromString
    response_class = message_class(declared.output_type.full_name)
    handler, api, finish = method.handler, method.api, service.metrics.finish
    keys = None if method.is_open else service.keys
    is_local_only = method.is_admin and not (keys or service.settings.allow_remote_reload)
    is_logged = service.settings.log_requests and not method.is_open
    is_overridden = CORE_SIZE_LIMIT in service.settings.grpc_channel_arguments
    largest = math.inf if is_overridden else service.settings.max_request_bytes

    async def answer(rpc: Rpc) -> None:
        call, code, message, reply = Call("grpc", api), "OK", "", None
        given = dict(rpc.metadata)
        if rpc.seconds_left < _NO_DEADLINE_SECONDS:
            call.deadline = call.started + rpc.seconds_left
        try:
            if keys:
                sent = [given.get(name, "").encode() for name in ("authorization", "x-api-key")]
                call.is_admin = keys.check(*sent, admin=method.is_admin)
            elif is_local_only and not is_local(rpc.peer, given):
                raise PermissionDenied(
                    "Without a key, this call is taken only from the server's own host, and not "
                    "through a proxy. Set admin_keys_file, or allow_remote_reload."
                )
            if arrivals.gate:
                await arrivals.wait_at_gate()
            data = await arrivals.receive(rpc, call.started)
            if data is None:
                raise InvalidInput("The call ended without a message.")
            if len(data) > largest:
                raise ResourceExhausted(
                    f"Received message larger than max_request_bytes ({len(data)} vs. {largest})"
                )
            try:
                if len(data) < SMALL_BYTES:
                    request = parse(data)
                else:
                    service.buffers.take(call, len(data))
                    request = await off_loop_if_large(len(data) // _FASTER_THAN_JSON, parse, data)
            except DecodeError:
                raise InvalidInput(f"The message is no {declared.input_type.name}.") from None
            del data
            response = await handler(service, call, request)
            if type(response) is dict:
                response = response_class(**response)
            reply = response if type(response) is bytes else response.SerializeToString()
        except asyncio.CancelledError:
            code = "CANCELLED"
        except Exception as error:
            code, message = describe(error)
        if call.held:
            service.buffers.release(call)
        if api:
            finish(call, code)
        trailers: Metadata = ()
        if message or is_logged or _REQUEST_ID in given:
            identity = request_id(given.get(_REQUEST_ID))
            trailers = [(_REQUEST_ID, identity)]
            if is_logged or code == "INTERNAL":
                log_request(call, identity, declared.name, code, message)
        rpc.finish(reply, code, message, trailers)

    return answer
