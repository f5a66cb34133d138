"""The routes under /v2."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.responses import JSONResponse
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
from app.api.open_inference_triton import Empty, ModelConfig, Statistics
from app.context import Target
from app.protocols.codecs.json_reading import member, parse_json
from app.protocols.open_inference import catalogue
from app.protocols.open_inference.catalogue import target_of
from app.protocols.open_inference.model_config import model_config
from app.protocols.open_inference.statistics import model_statistics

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
    name: Name, version: Version, service: TheService, context: TheContext, response: Response
) -> ModelReady:
    """503 with the same body if it is not ready."""
    target = target_of(name, version)
    if ready := catalogue.is_ready(service.router, target):
        service.name_version(context, target)
    response.status_code = 200 if ready else 503
    return ModelReady(name=name, ready=ready)


@served.get(f"{_MODEL}/ready")
async def model_ready(
    name: Name, service: TheService, context: TheContext, response: Response
) -> ModelReady:
    """503 with the same body if it is not ready."""
    return await version_ready(name, "", service, context, response)


@served.get(f"{_VERSIONED}/config", response_model_exclude_unset=True)
async def version_config(
    name: Name,
    version: Version,
    service: TheService,
    context: TheContext,
    signature_name: _SignatureName = "",
) -> ModelConfig:
    """A signature, as Triton's config."""
    servable = service.lease(context, target_of(name, version))
    return ModelConfig(**model_config(servable, signature_name))


@served.get(f"{_MODEL}/config", response_model_exclude_unset=True)
async def config(
    name: Name, service: TheService, context: TheContext, signature_name: _SignatureName = ""
) -> ModelConfig:
    """A signature, as Triton's config."""
    return await version_config(name, "", service, context, signature_name)


@served.get(f"{_VERSIONED}/stats")
async def version_statistics(
    name: Name, version: Version, service: TheService, context: TheContext
) -> Statistics:
    """Triton's statistics of one version."""
    found = Statistics(**await model_statistics(service, target_of(name, version)))
    context.version = int(found.model_stats[0].version)
    return found


@served.get(f"{_MODEL}/stats")
async def statistics(name: Name, service: TheService) -> Statistics:
    """Triton's statistics of each available version."""
    return Statistics(**await model_statistics(service, Target(name)))


@served.get("/models/stats", response_model=Statistics)
async def all_statistics(service: TheService, context: TheContext) -> Any:
    """Triton's statistics of every model. If one is named `stats`, this is its metadata instead."""
    if "stats" in service.router:
        return JSONResponse((await model_metadata("stats", service, context)).model_dump())
    return await statistics("", service)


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


@described.post("/repository/models/{name:path}/load", response_model=Empty)
def load(name: Name) -> None:
    """Look for the model again, and answer once it serves. An admin call."""


@described.post("/repository/models/{name:path}/unload", response_model=Empty)
def unload(name: Name) -> None:
    """Answer once the model has drained. It stays unloaded until a load. An admin call."""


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
