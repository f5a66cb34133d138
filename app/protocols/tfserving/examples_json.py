"""Classify's and regress's JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from app.context import RequestContext, Target
from app.endpoints import Run
from app.protocols.codecs.json_reading import member, parse_json, shown
from app.protocols.codecs.json_tensors import is_b64, to_bytes, to_float
from app.protocols.codecs.json_writing import rows_json, to_json
from app.protocols.http import JSON, Reply
from app.protocols.tfserving.examples import TASKS, Task
from app.protocols.tfserving.examples_proto import ExamplesProto
from app.protocols.tfserving.model_info import model_spec
from engine import InvalidInput, Model, Signature
from engine.limits import check_allocation
from engine.protos import Message
from engine.runtime.signature import Tensors

_INTEGERS, _NUMBERS = {int, bool}, {int, float}


class ExamplesJson(ExamplesProto):
    is_binary = False

    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        assert route
        self._context, self.target, self.undecoded_bytes = context, route, len(body)
        self._document = document = parse_json(body, context.json_bytes)
        examples = document.get("examples")
        count = len(examples) if type(examples) is list else 0
        self._added_bytes = count * len(repr(document.get("context", "")))

    def signatures(self, model: Model) -> Sequence[Signature]:
        signature = model.signature(member(self._document, "signature_name", str, ""))
        self._tasks = {signature.name: TASKS[self._context.api]}
        return [signature]

    def added_bytes(self) -> int:
        return check_allocation((self._added_bytes,), np.uint8)[0]

    def decode(self, signature: Signature) -> tuple[Tensors, Sequence[str]]:
        document, self._document = self._document, {}
        self._request = decode(document, self._tasks[signature.name], signature)
        self._request.model_spec.MergeFrom(model_spec(*self.target))
        return super().decode(signature)

    def encode(self, runs: Sequence[Run]) -> Reply:
        self._response = self._answer(runs)
        return 200, JSON, _results_json(self._response.result)


def decode(document: dict[str, Any], task: Task, signature: Signature) -> Message:
    request = task.message("Request")
    request.model_spec.signature_name = member(document, "signature_name", str, "")
    listed = request.input.example_list
    if "context" in document:
        listed = request.input.example_list_with_context
        _fill_example(listed.context, member(document, "context", dict), signature)
    for features in member(document, "examples", list):
        if type(features) is not dict:
            raise InvalidInput(f"An example must be an object of features, not {shown(features)}.")
        _fill_example(listed.examples.add(), features, signature)
    return request


def _fill_example(example: Message, features: dict[str, Any], signature: Signature) -> None:
    stored = example.features.feature
    for name, value in features.items():
        try:
            items = value if type(value) is list else [value]
            _fill_feature(stored[name], items, name in signature.float_features)
        except InvalidInput as error:
            raise InvalidInput(f"Feature {name!r} is not valid: {error}.") from None
        except ValueError as error:
            raise InvalidInput(f"Feature {name!r} cannot be stored: {error}.") from None


def _fill_feature(feature: Message, items: list[Any], is_float: bool) -> None:
    """The spelling picks the kind. But JavaScript cannot spell `1.0`, so the model has a say."""
    kinds = set(map(type, items))
    if not kinds:
        return
    if kinds <= _INTEGERS and not is_float:
        feature.int64_list.value.extend(map(int, items))
    elif kinds <= _NUMBERS or kinds <= _INTEGERS:
        feature.float_list.value.extend(map(to_float, items))
    elif type(items[0]) is str or is_b64(items[0]):
        feature.bytes_list.value.extend(list(map(to_bytes, items)))
    else:
        raise InvalidInput("it must be one number or string, or a flat list of either kind")


def _results_json(result: Message) -> bytes:
    if hasattr(result, "regressions"):
        return to_json({"results": _floats([item.value for item in result.regressions])})
    rows = [row.classes for row in result.classifications]
    scores = iter(_floats([item.score for row in rows for item in row]))
    return to_json({"results": [[[item.label, next(scores)] for item in row] for row in rows]})


def _floats(values: list[float]) -> list[Any]:
    return rows_json(np.array(values, np.float32))
