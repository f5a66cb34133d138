"""The routes under /v1/."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response

from app.api.common import ERRORS, Label, Name, TheContext, TheService, Version
from app.api.overview import listed_models
from app.api.tf_serving_models import (
    ClassifyResponse,
    ExamplesRequest,
    ListedModel,
    Metadata,
    ModelList,
    ModelStatus,
    PredictRequest,
    PredictResponse,
    RegressResponse,
)
from app.context import Target, version_number
from app.protocols.tfserving.model_info import metadata_json
from engine.errors import InvalidInput

served, described = (APIRouter(tags=["TensorFlow Serving"], responses=ERRORS) for _ in range(2))


@served.get("/v1/models")
async def list_models(service: TheService) -> ModelList:
    """Every model, with its available versions and its labels. TensorFlow Serving lacks this."""
    models = [
        ListedModel(
            name=model.name,
            versions=list(map(str, reversed(list(model.routes.available)))),
            labels={label: str(version) for label, version in sorted(model.routes.labels.items())},
        )
        for model in listed_models(service)
    ]
    return ModelList(models=models)


async def _newest(name: Name) -> Target:
    return Target(name)


async def _numbered(name: Name, version: Version) -> Target:
    return Target(name, version_number(version))


async def _labelled(name: Name, label: Label) -> Target:
    return Target(name, None, label)


def _add_routes(path: str, choose: Any) -> None:
    chosen = Depends(choose)

    @served.get(f"{path}/metadata")
    async def metadata(
        target: Annotated[Target, chosen], service: TheService, context: TheContext
    ) -> Metadata:
        """The stored signatures."""
        return Metadata.model_validate(metadata_json(service.lease(context, target)))

    @described.get(path, response_model=ModelStatus, dependencies=[chosen])
    def status() -> None:
        """The state of every version seen, with the cause of a failed load."""

    @described.post(f"{path}:predict", response_model=PredictResponse, dependencies=[chosen])
    def predict(body: PredictRequest) -> None:
        """The outputs for tensors."""

    @described.post(f"{path}:classify", response_model=ClassifyResponse, dependencies=[chosen])
    def classify(body: ExamplesRequest) -> None:
        """Classes and scores for tf.Examples."""

    @described.post(f"{path}:regress", response_model=RegressResponse, dependencies=[chosen])
    def regress(body: ExamplesRequest) -> None:
        """A value for each tf.Example."""


_add_routes("/v1/models/{name}", _newest)
_add_routes("/v1/models/{name}/versions/{version}", _numbered)
_add_routes("/v1/models/{name}/labels/{label}", _labelled)


@served.options("/v1/{rest:path}", include_in_schema=False)
async def preflight(request: Request, origin: Annotated[str, Header()] = "") -> Response:
    if await request.body() or not re.search("https?://", origin):
        raise InvalidInput("OPTIONS needs an empty body, and an http or https Origin header.")
    return Response(media_type="application/json")
