"""Metrics and probes."""

import asyncio

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from app.api.common import example
from app.service import Service
from app.telemetry.metrics.exposition import CONTENT_TYPE, Exposition


class Alive(BaseModel):
    model_config = example(status="alive")
    status: str


class Live(BaseModel):
    model_config = example(live=True)
    live: bool


class Ready(BaseModel):
    model_config = example(ready=True)
    ready: bool


def served(service: Service) -> APIRouter:
    router = APIRouter(tags=["Operations"])

    async def metrics() -> Response:
        """Prometheus text."""
        others = await service.other_reports()
        exposition = Exposition(service.metrics, service.router, others, service.refused_files)
        return Response(await asyncio.to_thread(exposition.text), media_type=CONTENT_TYPE)

    for path in sorted({"/metrics", service.metrics.monitoring_path or "/metrics"}):
        router.get(path, response_class=PlainTextResponse)(metrics)
    return router


described = APIRouter(tags=["Operations"])
_OPEN: dict[str, list[str]] = {"security": []}
_NOT_READY: dict[int | str, dict[str, object]] = {503: {"model": Ready}}
_NOT_LIVE: dict[int | str, dict[str, object]] = {503: {"model": Live}}


@described.get("/", response_model=Alive, openapi_extra=_OPEN)
def alive() -> None:
    """Liveness, where KServe's v1 client looks for it."""


@described.get("/health/live", response_model=Live, responses=_NOT_LIVE, openapi_extra=_OPEN)
@described.get("/v2/health/live", response_model=Live, responses=_NOT_LIVE, openapi_extra=_OPEN)
def live() -> None:
    """Whether the process answers, and still has the GPUs that it was told to use."""


@described.get("/health/ready", response_model=Ready, responses=_NOT_READY, openapi_extra=_OPEN)
@described.get("/v2/health/ready", response_model=Ready, responses=_NOT_READY, openapi_extra=_OPEN)
def ready() -> None:
    """Whether it should be sent requests."""
