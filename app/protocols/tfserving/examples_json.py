"""Classify's and regress's JSON."""

from collections.abc import Sequence, Set
from typing import Any

import numpy as np

from app.context import RequestContext, Target
from app.endpoints import Run
from app.protocols.codecs.json_reading import member, parse_json, shown
from app.protocols.codecs.json_tensors import is_b64, to_bytes, to_float
from app.protocols.codecs.json_writing import rows_json, tensor_json, to_json
from app.protocols.http import JSON, Reply
from app.protocols.tfserving.examples import TASKS, Examples
from app.protocols.tfserving.examples_proto import ExamplesProto
from app.protocols.tfserving.model_info import model_spec
from engine import InvalidInput, Model, Signature
from engine.dtypes import Array
from engine.limits import check_allocation
from engine.protos import Message, message_class
from engine.runtime.signature import Tensors
from native import host_ops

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
        self._listed = decode(document, signature)
        self._request = self._tasks[signature.name].message("Request")()
        self._request.model_spec.signature_name = member(document, "signature_name", str, "")
        self._request.model_spec.MergeFrom(model_spec(*self.target))
        return super().decode(signature)

    def encode(self, runs: Sequence[Run]) -> Reply:
        task = self._tasks[runs[0].signature.name]
        results = task.results(runs[0].outputs, len(self._examples))
        if task.api == "regress":
            return 200, JSON, to_json({"results": tensor_json(results[0])})
        task.write(*results)  # refuses a class that is no text
        return 200, JSON, to_json({"results": _pairs(*results)})


def decode(document: dict[str, Any], signature: Signature) -> Examples:
    floats, context = signature.float_features, None
    if "context" in document:
        context = _example(member(document, "context", dict), floats)
    return Examples(
        context, [_example(each, floats) for each in member(document, "examples", list)]
    )


def _example(features: Any, floats: Set[str]) -> bytes:
    if type(features) is not dict:
        raise InvalidInput(f"An example must be an object of features, not {shown(features)}.")
    return host_ops.write_example(features, floats) or write_plainly(features, floats)


def write_plainly(features: dict[str, Any], floats: Set[str]) -> bytes:
    """Defines what is written, and words every error."""
    example = message_class("tensorflow.Example")()
    stored = example.features.feature
    for name, value in features.items():
        try:
            items = value if type(value) is list else [value]
            _fill_feature(stored[name], items, name in floats)
        except InvalidInput as error:
            raise InvalidInput(f"Feature {name!r} is not valid: {error}.") from None
        except ValueError as error:
            raise InvalidInput(f"Feature {name!r} cannot be stored: {error}.") from None
    return example.SerializeToString()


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


def _pairs(labels: Array, scores: Array) -> list[Any]:
    numbers = iter(rows_json(scores.ravel()))
    return [[[label.decode(), next(numbers)] for label in row] for row in labels.tolist()]
