"""The routes under /v2."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from pydantic import AfterValidator

from app.api.common import ERRORS, Name, TheContext, TheService
from app.api.open_inference_models import (
    IndexEntry,
    IndexRequest,
    InferRequest,
    InferResponse,
    ModelMetadata,
    ModelReady,
    ServerMetadata,
)
from app.protocols.codecs.json_reading import member, parse_json
from app.protocols.open_inference import catalogue
from app.protocols.open_inference.catalogue import target_of
from engine.errors import Unimplemented

_MAX_OPTIONS_BYTES = 1 << 20
_MODEL, _VERSIONED = "/models/{name:path}", "/models/{name:path}/versions/{version}"
_BINARY: dict[str, Any] = {"content": {"application/octet-stream": {}}}  # JSON, then tensors
_SignatureName = Annotated[str, Query(description="Empty: the default signature.")]
Version = Annotated[
    str,
    Path(description="A number or a label.", examples=["2"]),
    AfterValidator(lambda version: unquote(version)),
]
served, described = (
    APIRouter(prefix="/v2", tags=["Open Inference"], responses=ERRORS) for _ in range(2)
)


@served.get("")
async def server_metadata() -> ServerMetadata:
    return ServerMetadata(**catalogue.server_metadata())


@served.get(f"{_VERSIONED}/ready")
async def version_ready(
    name: Name, version: Version, service: TheService, response: Response
) -> ModelReady:
    """503 with the same body if it is not ready."""
    ready = catalogue.is_ready(service.router, target_of(name, version))
    response.status_code = 200 if ready else 503
    return ModelReady(name=name, ready=ready)


@served.get(f"{_MODEL}/ready")
async def model_ready(name: Name, service: TheService, response: Response) -> ModelReady:
    """503 with the same body if it is not ready."""
    return await version_ready(name, "", service, response)


@served.get(f"{_MODEL}/config", include_in_schema=False)
@served.get(f"{_MODEL}/stats", include_in_schema=False)
async def triton_only() -> None:
    raise Unimplemented("Triton's config and statistics are not served; metadata is.")


@served.get(_VERSIONED)
async def version_metadata(
    name: Name,
    version: Version,
    service: TheService,
    context: TheContext,
    signature_name: _SignatureName = "",
) -> ModelMetadata:
    servable = service.lease(context, target_of(name, version))
    return ModelMetadata(**catalogue.model_metadata(service.router, servable, signature_name))


@served.get(_MODEL)
async def model_metadata(
    name: Name, service: TheService, context: TheContext, signature_name: _SignatureName = ""
) -> ModelMetadata:
    return await version_metadata(name, "", service, context, signature_name)


async def _index_request(request: Request) -> IndexRequest:
    """Read like every other body, whatever its Content-Type."""
    options = parse_json(await request.body() or b"{}", _MAX_OPTIONS_BYTES)
    return IndexRequest(ready=member(options, "ready", bool, False))


_INDEX_BODY = {"content": {"application/json": {"schema": IndexRequest.model_json_schema()}}}


@served.post(
    "/repository/index",
    response_model_exclude_unset=True,
    openapi_extra={"requestBody": _INDEX_BODY},
)
async def repository_index(
    options: Annotated[IndexRequest, Depends(_index_request)],
    service: TheService,
    context: TheContext,
) -> list[IndexEntry]:
    """Every model and version that the server has seen."""
    entries = catalogue.index(service.manager, options.ready, context.is_admin)
    return [IndexEntry(**entry) for entry in entries]


@served.post("/repository/models/{rest:path}", include_in_schema=False)
async def load_or_unload() -> None:
    raise Unimplemented("Models are loaded from the model config or folder, not by this call.")


_INFER: dict[str, Any] = {
    "response_model": InferResponse,
    "responses": {200: _BINARY},
    "openapi_extra": {"requestBody": _BINARY},
}


@described.post(f"{_VERSIONED}/infer", **_INFER)
def version_infer(name: Name, version: Version, body: InferRequest) -> None:
    """The outputs for tensors."""


@described.post(f"{_MODEL}/infer", **_INFER)
def infer(name: Name, body: InferRequest) -> None:
    """The outputs for tensors."""
