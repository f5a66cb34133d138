"""The routes under /v1/ that are in a hurry: inference, and the status, which serves as a probe."""

import re
from functools import partial
from urllib.parse import unquote

from app.context import RequestContext, Target, version_number
from app.endpoints import Endpoint, Inference, InferenceEndpoint
from app.protocols.codecs.json_writing import to_json
from app.protocols.http import JSON, Reply
from app.protocols.tfserving import model_info
from app.protocols.tfserving.examples_json import ExamplesJson
from app.protocols.tfserving.predict_json import PredictJson
from app.service import Service
from engine.errors import InvalidInput

_PATH = re.compile(
    rb"/v1/models/([^/:]+)(?:/versions/([0-9]+)|/labels/([^/:]+))?(/metadata|:\w+|)", re.IGNORECASE
)
_FORMS: dict[str, type[Inference]] = {
    ":predict": PredictJson,
    ":classify": ExamplesJson,
    ":regress": ExamplesJson,
}


def owns(path: bytes) -> bool:
    return path.startswith((b"/v1/", b"/V1/"))


def route(method: str, path: bytes) -> Endpoint | InferenceEndpoint | None:
    """None for those that FastAPI serves."""
    if method == "OPTIONS" or (method, path.lower()) == ("GET", b"/v1/models"):
        return None
    if match := _PATH.fullmatch(path):
        name, digits, label, ending = (part.decode() for part in match.groups(b""))
        target = Target(unquote(name), version_number(digits), unquote(label) or None)
        match method, ending.lower():
            case "GET", "":
                return Endpoint(partial(_status, target))
            case "GET", "/metadata":
                return None
            case "POST", verb if verb in _FORMS:
                return InferenceEndpoint(verb[1:], _FORMS[verb], target)
    raise InvalidInput(
        f"There is no route {method} {path[:200].decode()}. For M = /v1/models/NAME, with "
        "/versions/N or /labels/L if wanted, there are GET M, GET M/metadata, POST M:predict, "
        "POST M:classify and POST M:regress. GET /v1/models lists the models."
    )


async def _status(target: Target, service: Service, context: RequestContext, _: bytes) -> Reply:
    context.model = target.name
    status = model_info.status(service.manager, target, context.is_admin)
    routes = service.router.routes(target.name)
    if target.version is not None or target.label in routes.labels:
        context.version = int(status["model_version_status"][0]["version"])
    elif target.label is None and routes.default:
        service.name_version(context, target)
    return 200, JSON, to_json(status)
