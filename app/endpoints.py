"""What transports and protocols give the pipeline."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple, Protocol

from app.context import RequestContext, Target
from app.service import Service
from engine import Model, Signature
from engine.protos import Message
from engine.protos.tensors import fill_proto
from engine.runtime.signature import Tensors


class Run(NamedTuple):
    signature: Signature
    inputs: Tensors
    output_filter: Sequence[str]
    outputs: Tensors


class Inference(ABC):
    """A protocol's form of a request to run a model, and of its answer.

    The constructor parses. It, `decode` and `encode` may run on any thread.
    """

    is_binary: ClassVar[bool] = False
    target: Target
    undecoded_bytes = 0  # that `decode` has to work through

    @abstractmethod
    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None: ...

    @abstractmethod
    def signatures(self, model: Model) -> Sequence[Signature]:
        """Those to run, in order."""

    def added_bytes(self) -> int:
        """How much larger than the message its inputs are, where a little can stand for a lot."""
        return 0

    @abstractmethod
    def decode(self, signature: Signature) -> tuple[Tensors, Sequence[str]]:
        """The inputs, and the outputs to compute (none: all)."""

    @abstractmethod
    def encode(self, runs: Sequence[Run]) -> Any:
        """The reply, as the transport takes it."""

    def fill_log(self, record: Message, runs: Sequence[Run]) -> None:
        """Write the request and its answer to a PredictionLog."""
        request, response = record.predict_log.request, record.predict_log.response
        request.output_filter.extend(runs[0].output_filter)
        for message, protos, arrays in (
            (request, request.inputs, runs[0].inputs),
            (response, response.outputs, runs[0].outputs),
        ):
            message.model_spec.CopyFrom(record.log_metadata.model_spec)
            for alias, array in arrays.items():
                fill_proto(protos[alias], array, as_content=True)


class Access(Enum):
    OPEN = auto()  # a probe: it needs no key, and is not logged
    USER = auto()
    ADMIN = auto()


Handler = Callable[[Service, RequestContext, bytes], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class Endpoint:
    """For all that runs no model."""

    handler: Handler
    access: Access = Access.USER


@dataclass(frozen=True, slots=True)
class InferenceEndpoint:
    api: str  # as metrics name it
    form: type[Inference]
    route: Target | None = None  # where the address names the model, and not the message
    access: Access = Access.USER


class Address(NamedTuple):
    """Enough of a request for its transport to route it, in any process."""

    method: bytes  # empty for gRPC
    target: bytes
    headers: dict[bytes, bytes]

    def __str__(self) -> str:
        """For the log, and so without the query."""
        path = self.target.partition(b"?")[0].decode()
        return f"{self.method.decode()} {path}" if self.method else path.rpartition("/")[2]


class Call(Protocol):
    """A transport's side of one request."""

    def route(self) -> Endpoint | InferenceEndpoint: ...

    def is_local(self) -> bool:
        """Whether it is known to come from this host, and not through a proxy."""

    def read(self, context: RequestContext) -> Awaitable[bytes]:
        """The whole message, within the limits. Sets the deadline."""

    def address(self) -> Address: ...
