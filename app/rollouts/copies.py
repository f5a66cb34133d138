"""An answered request, kept so that another version can be asked the same."""

from collections.abc import Sequence
from typing import NamedTuple

from app.config.settings import Settings
from app.context import RequestContext, Target
from app.endpoints import Inference, InferenceEndpoint, Run
from engine import Signature
from engine.serving.routing import Servable

_FRAMING = b"inference-header-content-length"  # the one header that says how to read a body


class RequestCopy(NamedTuple):
    """It holds the bytes, since two versions may decode them differently. It holds no key."""

    protocol: str
    api: str
    form: type[Inference]
    route: Target | None
    body: bytes
    json_bytes: int
    framing: bytes | None

    @classmethod
    def of(cls, context: RequestContext, endpoint: InferenceEndpoint, body: bytes) -> "RequestCopy":
        what = context.protocol, context.api, endpoint.form, endpoint.route
        return cls(*what, body, context.json_bytes, context.header(_FRAMING))


class Replay:
    """A copy's way through one version, on the caller's thread. Each step may raise."""

    def __init__(self, copy: RequestCopy, servable: Servable, settings: Settings) -> None:
        context = RequestContext(copy.protocol, settings, {_FRAMING: copy.framing}.get)
        context.api, context.json_bytes = copy.api, copy.json_bytes
        context.model, context.version = servable.name, servable.version
        self._request = copy.form(context, copy.route, copy.body)
        self.signatures: Sequence[Signature] = self._request.signatures(servable.model)

    def decode(self) -> None:
        decoded = [(each, *self._request.decode(each)) for each in self.signatures]
        self._calls = [(each, each.check(inputs, want), want) for each, inputs, want in decoded]

    def run(self) -> list[Run]:
        return [
            Run(each, inputs, want, each.run(inputs, want)) for each, inputs, want in self._calls
        ]

    def encode(self, runs: Sequence[Run]) -> None:
        self._request.encode(runs)
