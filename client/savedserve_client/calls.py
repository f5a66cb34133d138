"""What each call does, written once for both clients.

A call is a generator. It yields an `Attempt` to have it sent, and is given the response or the
`grpc.RpcError`. It returns the result.
"""

import math
import random
import re
import secrets
import string
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from time import monotonic
from typing import Any, NamedTuple, TypeAlias, TypedDict, TypeVar
from urllib.parse import quote

import grpc
from google.protobuf.message import EncodeError

from savedserve_client import messages
from savedserve_client.errors import (
    DeadlineExceeded,
    InvalidInput,
    ResourceExhausted,
    ServingError,
    Unavailable,
    Unimplemented,
    is_wrong_dtype,
    translated,
)
from savedserve_client.examples import Example, fill_input
from savedserve_client.messages import Inputs
from savedserve_client.protos import Message, method_of, serving
from savedserve_client.results import (
    Classification,
    ModelMetadata,
    Outputs,
    Regression,
    VersionStatus,
)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_FOREVER_SECONDS = 1e9  # gRPC's clock overflows not far beyond
_MAX_RECASTS = 4
_MAX_MESSAGE_BYTES = 2**31 - 1
_MAX_REMEMBERED = 4096
_ROUTING_KEY = "x-routing-key"
_jitter = random.SystemRandom()  # leaves the caller's seeded generator alone

Headers: TypeAlias = Mapping[str, str]
_Target: TypeAlias = tuple[str, int | None, str | None]  # a model, version and label


class Attempt(NamedTuple):
    pause: float  # to wait before it is sent
    method: str
    request: bytes
    timeout: float | None
    metadata: tuple[tuple[str, str], ...]

    def start(self, channel: Any) -> Any:
        method = channel.unary_unary(self.method)
        return method(self.request, timeout=self.timeout, metadata=self.metadata)


T = TypeVar("T")
Steps: TypeAlias = Generator[Attempt, bytes | grpc.RpcError, T]


class CallOptions(TypedDict, total=False):
    version: int | None
    label: str | None
    routing_key: str | bytes | int | None
    timeout: float | None
    headers: Headers | None


@dataclass(frozen=True)
class Call:
    model: str
    version: int | None
    label: str | None
    headers: dict[str, str]
    deadline: float

    @property
    def target(self) -> _Target:
        return self.model, self.version, self.label

    def request(self, name: str, signature: str = "", **fields: Any) -> Message:
        spec = serving("ModelSpec")(
            name=self.model,
            version=None if self.version is None else {"value": self.version},
            version_label=self.label,
            signature_name=signature,
        )
        return serving(name)(model_spec=spec, **fields)


class Calls:
    def __init__(
        self, headers: Headers, timeout: float | None, retries: int, idempotent: bool
    ) -> None:
        self._headers, self._timeout = _checked(headers), timeout
        self._retries, self._idempotent = retries, idempotent
        # None: the server does not describe its models.
        self._known: dict[_Target, ModelMetadata | None] = {}

    def start(self, model: str, options: CallOptions) -> Call:
        if unknown := options.keys() - CallOptions.__annotations__.keys():
            raise TypeError(f"Unexpected keyword argument {unknown.pop()!r}.")
        version, label = options.get("version"), options.get("label")
        if version is not None and label is not None:
            raise InvalidInput("Name a version or a label, not both.")
        if version is not None and not (isinstance(version, Integral) and 0 <= version < 2**63):
            raise InvalidInput(f"{version!r} is no version number. For a label, pass `label`.")
        headers = self._headers | _checked(options.get("headers") or {})
        if (key := options.get("routing_key")) not in (None, "", b""):
            text = key if isinstance(key, bytes) else str(key)
            headers[_ROUTING_KEY] = quote(text, string.punctuation + " ")
        timeout = options.get("timeout", self._timeout)
        deadline = math.inf if timeout is None else monotonic() + timeout
        return Call(model, version, label, headers, deadline)

    def predict(
        self, call: Call, inputs: Inputs, signature: str, outputs: Sequence[str]
    ) -> Steps[Outputs]:
        """Casts by the signature that was last seen, and looks again if that does not fit."""
        if call.version is None and call.label is None:
            # Under a traffic split, the metadata must be of the version that the inputs reach.
            call.headers.setdefault(_ROUTING_KEY, secrets.token_hex(8))
        wanted = [outputs] if isinstance(outputs, str) else outputs

        def request_for(metadata: ModelMetadata | None) -> Message:
            request = call.request("PredictRequest", signature, output_filter=wanted)
            messages.fill_inputs(request, inputs, metadata)
            return request

        request = None
        with suppress(KeyError, InvalidInput, Unimplemented):  # unseen, or perhaps out of date
            request = request_for(self._known[call.target])
        if request is None:
            request = request_for((yield from self._describe(call)))
        for _ in range(_MAX_RECASTS):
            try:
                return messages.read_outputs((yield from self._send(call, request)))
            except InvalidInput as error:
                metadata = None
                with suppress(ServingError):  # the first error is the one to report
                    metadata = yield from self._describe(call)
                if metadata is None:
                    raise
                # One that fits the signature reached the ops, and is not sent again. But behind a
                # balancer, the description may be of another replica's version.
                sent, request = request, request_for(metadata)
                if request == sent and not is_wrong_dtype(error):
                    raise
        return messages.read_outputs((yield from self._send(call, request)))

    def classify(
        self, call: Call, examples: Iterable[Example], context: Example | None, signature: str
    ) -> Steps[Classification]:
        request = call.request("ClassificationRequest", signature)
        fill_input(request.input, examples, context)
        return messages.read_classification((yield from self._send(call, request)))

    def regress(
        self, call: Call, examples: Iterable[Example], context: Example | None, signature: str
    ) -> Steps[Regression]:
        request = call.request("RegressionRequest", signature)
        fill_input(request.input, examples, context)
        return messages.read_regression((yield from self._send(call, request)))

    def status(self, call: Call) -> Steps[list[VersionStatus]]:
        request = call.request("GetModelStatusRequest")
        return messages.read_status((yield from self._send(call, request, only_reads=True)))

    def metadata(self, call: Call) -> Steps[ModelMetadata]:
        request = call.request("GetModelMetadataRequest", metadata_field=["signature_def"])
        return messages.read_metadata((yield from self._send(call, request, only_reads=True)))

    def _describe(self, call: Call) -> Steps[ModelMetadata | None]:
        metadata = None
        with suppress(Unimplemented):
            metadata = yield from self.metadata(call)
        if len(self._known) >= _MAX_REMEMBERED:
            self._known.clear()
        self._known[call.target] = metadata
        return metadata

    def _send(self, call: Call, request: Message, only_reads: bool = False) -> Steps[Message]:
        (method, response), data = method_of(request), _serialized(request)
        retries, pause, longest = self._retries, 0.0, _FIRST_PAUSE_SECONDS
        while True:
            if (left := call.deadline - monotonic() - pause) <= 0:
                raise DeadlineExceeded("The timeout passed before the request was sent.")
            timeout = left if left < _FOREVER_SECONDS else None
            reply = yield Attempt(pause, method, data, timeout, tuple(call.headers.items()))
            if isinstance(reply, bytes):
                return response.FromString(reply)
            error = translated(reply)
            pause = longest * _jitter.uniform(0.5, 1)
            if (
                not isinstance(error, Unavailable)
                or (error.may_have_run and not (only_reads or self._idempotent))
                or retries <= 0
                or monotonic() + pause >= call.deadline
            ):
                raise error
            retries, longest = retries - 1, min(2 * longest, _LONGEST_PAUSE_SECONDS)


def _serialized(request: Message) -> bytes:
    with suppress(EncodeError):
        if len(data := request.SerializeToString()) <= _MAX_MESSAGE_BYTES:
            return data
    raise ResourceExhausted("The request is over protobuf's limit of 2 GiB. Send less at once.")


def _checked(headers: Headers) -> dict[str, str]:
    """gRPC's own error would quote the value, which may be a key."""
    checked = {name.lower(): value for name, value in headers.items()}
    for name, value in checked.items():
        if not (re.fullmatch("[0-9a-z_.-]+", name) and re.fullmatch("[ -~]*", value)):
            raise ValueError(f"The header {name!r} needs a plain name and a printable ASCII value.")
    return checked
