"""The routes that are not in a hurry."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException

from app import about
from app.call import version_number
from app.codecs.json_reading import member, parse_body
from app.metrics.exposition import CONTENT_TYPE, Exposition
from app.open_inference import catalogue
from app.rest.openapi import (
    ERRORS,
    INDEX_REQUEST,
    KEY_SCHEMES,
    SCHEMAS,
    front_paths,
    json_reply,
)
from app.service import Service
from engine.errors import Unimplemented

_MAX_OPTIONS_BYTES = 1 << 20
_SignatureName = Annotated[str, Query(description="Empty: the default signature.")]


def make_app(service: Service) -> FastAPI:
    # No /docs page: it would load its scripts from another host.
    app = FastAPI(
        title=about.NAME,
        version=about.version(),
        summary="TensorFlow Serving's REST API and the Open Inference Protocol",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _no_route},
    )
    exposition = Exposition(service)

    async def metrics() -> Response:
        """Prometheus text."""
        return Response(await asyncio.to_thread(exposition.text), media_type=CONTENT_TYPE)

    for path in sorted({"/metrics", service.monitoring_path or "/metrics"}):
        app.get(path, response_class=PlainTextResponse, tags=["Operations"])(metrics)
    app.include_router(_open_inference(service))
    document = app.openapi()
    document["paths"] = front_paths() | document["paths"]
    document["components"] = {"schemas": SCHEMAS}
    if service.settings.api_keys_file:
        document["components"]["securitySchemes"] = KEY_SCHEMES
        document["security"] = [{scheme: []} for scheme in KEY_SCHEMES]
    return app


def _open_inference(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["Open Inference"], responses=ERRORS)
    repository = service.repository
    model, versioned = "/models/{name:path}", "/models/{name:path}/versions/{version}"

    @router.get("", responses=json_reply(catalogue.server_metadata()))
    async def server_metadata() -> Any:
        return catalogue.server_metadata()

    readiness = json_reply({"name": "digits", "ready": True})

    @router.get(f"{versioned}/ready", responses=readiness)
    async def version_ready(name: str, version: str) -> Any:
        """503 with the same body if it is not ready."""
        ready = catalogue.is_ready(repository, name, version_number(version))
        return JSONResponse({"name": name, "ready": ready}, 200 if ready else 503)

    @router.get(f"{model}/ready", responses=readiness)
    async def model_ready(name: str) -> Any:
        """503 with the same body if it is not ready."""
        return await version_ready(name, "")

    @router.get(f"{model}/config", include_in_schema=False)
    @router.get(f"{model}/stats", include_in_schema=False)
    async def triton_only() -> Any:
        raise Unimplemented("Triton's config and statistics are not served; metadata is.")

    metadata = json_reply(
        {
            "name": "digits",
            "versions": ["2"],
            "platform": catalogue.PLATFORM,
            "inputs": [{"name": "pixels", "datatype": "FP32", "shape": [-1, 64]}],
            "outputs": [{"name": "digit", "datatype": "INT64", "shape": [-1]}],
        }
    )

    @router.get(versioned, responses=metadata)
    async def version_metadata(name: str, version: str, signature_name: _SignatureName = "") -> Any:
        return catalogue.model_metadata(repository, name, version_number(version), signature_name)

    @router.get(model, responses=metadata)
    async def model_metadata(name: str, signature_name: _SignatureName = "") -> Any:
        return await version_metadata(name, "", signature_name)

    index = json_reply([{"name": "digits", "version": "2", "state": "READY", "reason": ""}])

    @router.post("/repository/index", responses=index, openapi_extra=INDEX_REQUEST)
    async def repository_index(request: Request) -> Any:
        """Every model and version that the server has seen."""
        options = parse_body(await request.body() or b"{}", _MAX_OPTIONS_BYTES)
        only_ready = member(options, "ready", bool, False)
        return catalogue.index(repository, only_ready, request.state.is_admin)

    @router.post("/repository/models/{rest:path}", include_in_schema=False)
    async def load_or_unload() -> None:
        raise Unimplemented("Models are loaded from the model config or folder, not by this call.")

    return router


async def _no_route(request: Request, error: HTTPException) -> Response:
    if request.scope["path"].startswith("/v2/"):
        message = f"{error.detail}: /openapi.json lists the routes."
        return JSONResponse({"error": message}, error.status_code, error.headers)
    return PlainTextResponse(error.detail, error.status_code, error.headers)
