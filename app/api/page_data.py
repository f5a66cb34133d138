"""What the status page asks for. These routes need a key, and may change with the page."""

import asyncio
import base64
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

from fastapi import APIRouter, Request, Response

from app import about
from app.api import signatures
from app.api.common import TheContext, TheService
from app.api.overview import overview
from app.api.traffic import traffic
from app.context import version_number
from app.protocols.codecs.json_reading import parse_json
from app.protocols.codecs.json_writing import to_json
from app.protocols.tfserving import examples_json
from app.service import Service
from engine import Model, Signature
from engine.errors import NotFound
from engine.system.priority import give_way_to_requests

_INSTANCE = secrets.token_hex(8)  # tells the page that counts are another server's
_TRIALS = ThreadPoolExecutor(1, "examples", give_way_to_requests)
_EXAMPLES = WeakKeyDictionary[Signature, dict[str, Any]]()
served = APIRouter(prefix="/ui/data", include_in_schema=False)


@served.get("/status")
async def status(service: TheService, context: TheContext) -> Response:
    others = await service.other_reports()

    def collect() -> Response:
        server = {"instance": _INSTANCE, "release": about.version(), "seconds": time.monotonic()}
        return _json(server | traffic(service, others) | overview(service, context.is_admin))

    return await asyncio.to_thread(collect)


@served.get("/signatures")
async def signatures_of(service: TheService, model: str = "", version: str = "") -> Response:
    return _json(await asyncio.to_thread(signatures.described, _loaded(service, model, version)))


@served.get("/example")
async def example(
    service: TheService, model: str = "", version: str = "", signature: str = ""
) -> Response:
    chosen = _loaded(service, model, version).signature(signature)
    made = _EXAMPLES.get(chosen)
    return _json(made or await asyncio.wrap_future(_TRIALS.submit(_make_example, chosen)))


@served.post("/serialised")
async def serialised(
    request: Request,
    service: TheService,
    context: TheContext,
    model: str = "",
    version: str = "",
    signature: str = "",
) -> Response:
    """The `examples` of a classify request, as the tensor that predict takes."""
    chosen, body = _loaded(service, model, version).signature(signature), await request.body()

    def encode() -> Response:
        examples = examples_json.decode(parse_json(body, context.json_bytes), chosen).examples
        return _json([{"b64": base64.b64encode(each).decode()} for each in examples])

    return await asyncio.to_thread(encode)


def _make_example(signature: Signature) -> dict[str, Any]:
    from app.api.examples import example_of  # no other route needs the sample inputs

    made = _EXAMPLES.get(signature) or example_of(signature)
    if not made["untried"]:  # a search that ran out of time may succeed later
        _EXAMPLES[signature] = made
    return made


def _loaded(service: Service, name: str, version: str) -> Model:
    """With no lease, which would wake a dormant version, or count as a use."""
    number = version_number(version)
    servable = None if number is None else service.router.routes(name).available.get(number)
    if servable is None or servable.is_dormant:
        raise NotFound(f"Version {number} of {name!r} is not in memory.")
    return servable.model


def _json(content: Any) -> Response:
    return Response(to_json(content), 200, {"cache-control": "no-store"}, "application/json")
