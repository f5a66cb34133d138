"""Puts the routes together."""

import asyncio
import re
from functools import cache
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse
from starlette.exceptions import HTTPException

from app import about
from app.api import open_inference, operations, page_data, pages, tf_serving
from app.api.model_paths import ERROR_RESPONSE, model_paths
from app.protocols.codecs.json_writing import to_json
from app.protocols.tfserving.rest import owns
from app.service import Service

_KEY_SCHEMES = {
    "bearer": {"type": "http", "scheme": "bearer"},
    "header": {"type": "apiKey", "in": "header", "name": "X-API-Key"},
}
_V1_WORDS = re.compile(r"(?i)^/v1/(models(/|$))?|/(versions|labels)/(?=[^/]+/metadata$)|/metadata$")


def make_application(service: Service) -> Any:
    served = operations.served(service), tf_serving.served, open_inference.served
    application = _fastapi(*served, pages.served, page_data.served)

    @cache
    def for_any_model() -> dict[str, Any]:
        # The dispatcher answers the described routes itself; they are declared for this alone.
        described = operations.described, tf_serving.described, open_inference.described
        made = _fastapi(*described, *served).openapi()
        error = made["paths"]["/v1/models"]["get"]["responses"]["default"]
        made["components"]["responses"] = {ERROR_RESPONSE: error}
        if service.settings.api_keys_file:
            made["components"]["securitySchemes"] = _KEY_SCHEMES
            made["security"] = [{scheme: []} for scheme in _KEY_SCHEMES]
        return made

    def with_loaded_models() -> bytes:
        made = for_any_model()
        return to_json(made | {"paths": made["paths"] | model_paths(service)})

    @application.get("/openapi.json")
    async def document() -> Response:
        return Response(await asyncio.to_thread(with_loaded_models), media_type="application/json")

    async def call(scope: dict[str, Any], receive: Any, send: Any) -> None:
        if owns(scope["path"].encode()):  # TensorFlow Serving ignores the case of these
            scope["path"] = _V1_WORDS.sub(lambda found: found[0].lower(), scope["path"])
        await application(scope, receive, send)

    return call


def _fastapi(*routers: APIRouter) -> FastAPI:
    application = FastAPI(
        title=about.NAME,
        version=about.version(),
        summary="TensorFlow Serving's REST API and the Open Inference Protocol",
        openapi_url=None,  # nor FastAPI's own /docs, which loads scripts from another host
        redirect_slashes=False,
        separate_input_output_schemas=False,
        exception_handlers={HTTPException: _no_route},
    )
    for router in routers:
        application.include_router(router)
    return application


async def _no_route(request: Request, error: HTTPException) -> Response:
    if request.scope["path"].startswith("/v2/"):
        message = f"{error.detail}: /openapi.json lists the routes."
        return JSONResponse({"error": message}, error.status_code, error.headers)
    return PlainTextResponse(error.detail, error.status_code, error.headers)
