"""The messages of Classify, Regress and MultiInference."""

from collections.abc import Sequence

import numpy as np

from app.context import RequestContext, Target
from app.endpoints import Inference, Run
from app.protocols.tfserving.examples import (
    TASKS,
    Task,
    check_method_name,
    multi_tasks,
    serialised_examples,
)
from app.protocols.tfserving.model_info import resolved_spec, target_of
from app.protocols.unary import parsed
from app.protos import serving
from engine import InvalidInput, Model, Signature
from engine.dtypes import STRING, Array
from engine.limits import check_allocation
from engine.protos import Message
from engine.runtime.signature import Tensors


class ExamplesProto(Inference):
    """Classify or Regress, as the endpoint's `api` says."""

    is_binary = True
    _examples: Array = np.empty(0, STRING)  # made once, for all tasks

    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        self._context, self.undecoded_bytes = context, len(body)
        self._request = parsed(type(TASKS[context.api].message("Request")), body)
        self.target = target_of(self._request.model_spec)

    def signatures(self, model: Model) -> Sequence[Signature]:
        signature = model.signature(self._request.model_spec.signature_name)
        self._tasks: dict[str, Task] = {signature.name: TASKS[self._context.api]}
        return [signature]

    def added_bytes(self) -> int:
        """The context is copied into every example."""
        given = self._request.input.example_list_with_context
        return check_allocation((len(given.examples) * given.context.ByteSize(),), np.uint8)[0]

    def decode(self, signature: Signature) -> tuple[Tensors, Sequence[str]]:
        task = self._tasks[signature.name]
        check_method_name(self._context.settings, signature, task.method_name)
        if not len(self._examples):
            self._examples = serialised_examples(self._request.input)
        return {"inputs": self._examples}, task.fetches(signature)

    def encode(self, runs: Sequence[Run]) -> object:
        self._response = self._answer(runs)
        return self._response.SerializeToString()

    def fill_log(self, record: Message, runs: Sequence[Run]) -> None:
        entry = getattr(record, f"{self._context.api}_log")
        entry.request.CopyFrom(self._request)
        entry.response.CopyFrom(self._response)

    def _answer(self, runs: Sequence[Run]) -> Message:
        response = TASKS[self._context.api].message("Response")
        self._fill(response.model_spec, response.result, runs[0])
        return response

    def _fill(self, spec: Message, result: Message, run: Run) -> None:
        name = run.signature.name
        spec.CopyFrom(resolved_spec(self._context.model, self._context.version, name))
        self._tasks[name].fill(result, run.outputs, len(self._examples))


class MultiInferenceProto(ExamplesProto):
    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        self._context, self.undecoded_bytes = context, len(body)
        self._request = parsed(serving("MultiInferenceRequest"), body)
        if not self._request.tasks:
            raise InvalidInput("The request has no tasks.")
        self.target = target_of(self._request.tasks[0].model_spec)

    def signatures(self, model: Model) -> Sequence[Signature]:
        name = self.target.name
        if others := {task.model_spec.name for task in self._request.tasks} - {name}:
            raise InvalidInput(f"Every task must name model {name!r}, not {min(others)!r}.")
        self._tasks = multi_tasks(self._request, model.signature)
        return list(map(model.signature, self._tasks))

    def _answer(self, runs: Sequence[Run]) -> Message:
        response = serving("MultiInferenceResponse")()
        for run in runs:
            answer, stem = response.results.add(), self._tasks[run.signature.name].stem
            self._fill(answer.model_spec, getattr(answer, f"{stem}_result"), run)
        self._context.examples = len(self._examples)
        return response
