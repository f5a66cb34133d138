"""The messages of Classify, Regress and MultiInference."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from app.context import RequestContext, Target
from app.endpoints import Inference, Run
from app.protocols.codecs.proto_wire import Unusual, cut_fields
from app.protocols.tfserving.examples import (
    TASKS,
    Examples,
    Task,
    check_method_name,
    multi_tasks,
)
from app.protocols.tfserving.model_info import resolved_spec, target_of
from app.protocols.unary import parsed
from app.protos import serving
from engine import InvalidInput, Model, Signature
from engine.dtypes import STRING, Array
from engine.protos import Message
from engine.protos.varint import field_header
from engine.runtime.signature import Tensors
from native import host_ops

_INPUT = 2  # the field of all three requests


def read_request(kind: Any, body: bytes) -> tuple[Message, Examples]:
    """The request without its input, and that input."""
    with suppress(Unusual):
        rest, inputs = cut_fields(memoryview(body), {_INPUT})
        if len(inputs) == 1 and (listed := host_ops.split_examples(inputs[0][1])):
            return parsed(kind, rest), Examples(*listed)
    request = parsed(kind, body)
    examples = Examples.of(request.input)
    request.ClearField("input")
    return request, examples


def _field(number: int, content: bytes) -> bytes:
    return field_header(number, len(content)) + content


class ExamplesProto(Inference):
    """Classify or Regress, as the endpoint's `api` says."""

    is_binary = True
    _examples: Array = np.empty(0, STRING)  # made once, for all tasks

    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        self._context, self.undecoded_bytes = context, len(body)
        self._request, self._listed = read_request(TASKS[context.api].message("Request"), body)
        self.target = target_of(self._request.model_spec)

    def signatures(self, model: Model) -> Sequence[Signature]:
        signature = model.signature(self._request.model_spec.signature_name)
        self._tasks: dict[str, Task] = {signature.name: TASKS[self._context.api]}
        return [signature]

    def added_bytes(self) -> int:
        return self._listed.added_bytes()

    def decode(self, signature: Signature) -> tuple[Tensors, Sequence[str]]:
        task = self._tasks[signature.name]
        check_method_name(self._context.settings, signature, task.method_name)
        if not len(self._examples):
            self._examples = self._listed.tensor()
        return {"inputs": self._examples}, task.fetches(signature)

    def encode(self, runs: Sequence[Run]) -> object:
        return self._response(runs)

    def fill_log(self, record: Message, runs: Sequence[Run]) -> None:
        entry = getattr(record, f"{self._context.api}_log")
        entry.request.CopyFrom(self._request)
        self._listed.fill(entry.request.input)
        entry.response.ParseFromString(self._response(runs))

    def _response(self, runs: Sequence[Run]) -> bytes:
        return _field(1, self._result(runs[0])) + _field(2, self._spec(runs[0]))

    def _spec(self, run: Run) -> bytes:
        spec = resolved_spec(self._context.model, self._context.version, run.signature.name)
        return spec.SerializeToString()

    def _result(self, run: Run) -> bytes:
        task = self._tasks[run.signature.name]
        return task.write(*task.results(run.outputs, len(self._examples)))


class MultiInferenceProto(ExamplesProto):
    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        self._context, self.undecoded_bytes = context, len(body)
        self._request, self._listed = read_request(serving("MultiInferenceRequest"), body)
        if not self._request.tasks:
            raise InvalidInput("The request has no tasks.")
        self.target = target_of(self._request.tasks[0].model_spec)

    def signatures(self, model: Model) -> Sequence[Signature]:
        name = self.target.name
        if others := {task.model_spec.name for task in self._request.tasks} - {name}:
            raise InvalidInput(f"Every task must name model {name!r}, not {min(others)!r}.")
        self._tasks = multi_tasks(self._request, model.signature)
        return list(map(model.signature, self._tasks))

    def _response(self, runs: Sequence[Run]) -> bytes:
        self._context.examples, results = len(self._examples), []
        for run in runs:
            kind = 2 if self._tasks[run.signature.name].api == "classify" else 3
            results.append(_field(1, _field(1, self._spec(run)) + _field(kind, self._result(run))))
        return b"".join(results)
