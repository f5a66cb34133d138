"""The routes under /v1/."""

import re
from urllib.parse import unquote

from app.call import Call, version_number
from app.codecs.json_reading import member, parse_body, parse_tensor_body
from app.codecs.json_writing import to_json
from app.rest.routes import JSON, Handler, Reply, Route
from app.service import LARGE_BYTES, Service, off_loop, off_loop_if_large, size_of
from app.tfserving import calls, examples_json, model_info, predict_json
from app.tfserving.examples import PREDICT, TASKS
from app.tfserving.float_features import run_with_floats
from engine.errors import InvalidInput
from engine.runtime.signature import Tensors
from engine.serving.batching import Lane

_Headers = dict[bytes, bytes]
_PATH = re.compile(
    rb"/v1/models/([^/:]+)(?:/versions/([0-9]+)|/labels/([^/:]+))?(/metadata|:\w+|)", re.IGNORECASE
)


def route(method: str, path: bytes) -> Route:
    if method == "OPTIONS":
        return Route(_preflight, is_open=True)
    if match := _PATH.fullmatch(path):
        name, digits, label, ending = (part.decode() for part in match.groups(b""))
        if handler := _HANDLERS.get((method, ending.lower())):
            api = ending[1:].lower() if method == "POST" else ""
            return Route(
                handler, api, unquote(name), version_number(digits), unquote(label) or None
            )
    raise InvalidInput(
        f"There is no route {method} {path[:200].decode()}. For M = /v1/models/NAME, with "
        "/versions/N or /labels/L if wanted, there are GET M, GET M/metadata, POST M:predict, "
        "POST M:classify and POST M:regress."
    )


def _decode(service: Service, call: Call, route: Route, body: bytes) -> tuple[Lane, Tensors, bool]:
    """In one step, on any thread: the parsed document is several times the tensors' size."""
    document = parse_tensor_body(body, call.json_bytes)
    servable = service.resolve(call, route.model, route.version, route.label)
    lane = service.lane(call, servable, member(document, "signature_name", str, ""))
    calls.check_method_name(service, lane.signature, PREDICT)
    return lane, predict_json.decode(document, lane.signature), "instances" in document


async def _predict(service: Service, call: Call, route: Route, _: _Headers, body: bytes) -> Reply:
    if len(body) < LARGE_BYTES:
        lane, inputs, by_rows = _decode(service, call, route, body)
    else:
        lane, inputs, by_rows = await off_loop(_decode, service, call, route, body)
    outputs = await service.predict(call, lane, inputs)
    encode = predict_json.encode_rows if by_rows else predict_json.encode_columns
    small = size_of(outputs) < LARGE_BYTES
    return 200, JSON, encode(outputs) if small else await off_loop(encode, outputs)


async def _examples(service: Service, call: Call, route: Route, _: _Headers, body: bytes) -> Reply:
    task = TASKS[call.api]
    document = await off_loop_if_large(len(body), parse_body, body, call.json_bytes)
    servable = service.resolve(call, route.model, route.version, route.label)
    request = await off_loop_if_large(len(body), examples_json.decode, document, task)
    del document
    request.model_spec.MergeFrom(model_info.model_spec(route.model, route.version, route.label))
    response = await run_with_floats(service, call, servable, request, len(body))
    return 200, JSON, await off_loop_if_large(len(body), examples_json.encode, response.result)


async def _status(service: Service, call: Call, route: Route, *_: object) -> Reply:
    chosen = route.model, route.version, route.label
    fields = model_info.status(service.repository, *chosen, call.is_admin)
    return 200, JSON, to_json(fields)


async def _metadata(service: Service, call: Call, route: Route, *_: object) -> Reply:
    servable = service.resolve(call, route.model, route.version, route.label)
    return 200, JSON, to_json(model_info.metadata_json(servable))


async def _preflight(_s: Service, _c: Call, _r: Route, headers: _Headers, body: bytes) -> Reply:
    if body or not re.search(rb"https?://", headers.get(b"origin", b"")):
        raise InvalidInput("OPTIONS needs an empty body, and an http or https Origin header.")
    return 200, JSON, b""


_HANDLERS: dict[tuple[str, str], Handler] = {
    ("POST", ":predict"): _predict,
    ("POST", ":classify"): _examples,
    ("POST", ":regress"): _examples,
    ("GET", ""): _status,
    ("GET", "/metadata"): _metadata,
}
