"""What the routes share: their parameters, and the form of errors."""

from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import Depends, Path, Request
from pydantic import AfterValidator, BaseModel, ConfigDict

from app.context import RequestContext
from app.service import Service


def example(**fields: Any) -> ConfigDict:
    """The examples are calls of the example model."""
    return ConfigDict(json_schema_extra={"examples": [fields]}, protected_namespaces=())


class Error(BaseModel):
    model_config = example(error="There is no model 'dijits'.")
    error: str


ERRORS: dict[int | str, dict[str, Any]] = {
    "default": {
        "model": Error,
        "description": "400 bad request, 401 no valid key, 404 no such model or version, 408 sent "
        "too slowly, 413 body too large, 429 out of memory, 431 headers too large, 500 server "
        "fault, 501 not supported, 503 overloaded (with Retry-After), 504 timed out.",
    }
}


async def _service(request: Request) -> Service:
    return request.state.service


async def _context(request: Request) -> RequestContext:
    return request.state.context


TheService = Annotated[Service, Depends(_service)]
TheContext = Annotated[RequestContext, Depends(_context)]
Name = Annotated[str, Path(examples=["digits"]), AfterValidator(lambda name: unquote(name))]
Version = Annotated[str, Path(examples=["2"])]
Label = Annotated[str, Path(examples=["stable"]), AfterValidator(lambda name: unquote(name))]
