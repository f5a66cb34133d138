"""Classify's and regress's JSON."""

from typing import Any

import numpy as np

from app.codecs.json_reading import member, shown
from app.codecs.json_tensors import is_b64, to_bytes, to_float
from app.codecs.json_writing import rows_json, to_json
from app.tfserving.examples import Task
from engine import InvalidInput
from engine.protos import Message

_INTEGERS, _NUMBERS = {int, bool}, {int, float}


def decode(document: dict[str, Any], task: Task) -> Message:
    request = task.message("Request")
    request.model_spec.signature_name = member(document, "signature_name", str, "")
    listed = request.input.example_list
    if "context" in document:
        listed = request.input.example_list_with_context
        _fill_example(listed.context, member(document, "context", dict))
    for features in member(document, "examples", list):
        if type(features) is not dict:
            raise InvalidInput(f"An example must be an object of features, not {shown(features)}.")
        _fill_example(listed.examples.add(), features)
    return request


def _fill_example(example: Message, features: dict[str, Any]) -> None:
    stored = example.features.feature
    for name, value in features.items():
        try:
            _fill_feature(stored[name], value if type(value) is list else [value])
        except InvalidInput as error:
            raise InvalidInput(f"Feature {name!r} is not valid: {error}.") from None
        except ValueError as error:
            raise InvalidInput(f"Feature {name!r} cannot be stored: {error}.") from None


def _fill_feature(feature: Message, items: list[Any]) -> None:
    """The spelling of the items picks the feature's kind."""
    kinds = set(map(type, items))
    if not kinds:
        return
    if kinds <= _INTEGERS:
        feature.int64_list.value.extend(map(int, items))
    elif kinds <= _NUMBERS:
        feature.float_list.value.extend(map(to_float, items))
    elif type(items[0]) is str or is_b64(items[0]):
        feature.bytes_list.value.extend(list(map(to_bytes, items)))
    else:
        raise InvalidInput("it must be one number or string, or a flat list of either kind")


def encode(result: Message) -> bytes:
    if hasattr(result, "regressions"):
        return to_json({"results": _floats([item.value for item in result.regressions])})
    rows = [row.classes for row in result.classifications]
    scores = iter(_floats([item.score for row in rows for item in row]))
    return to_json({"results": [[[item.label, next(scores)] for item in row] for row in rows]})


def _floats(values: list[float]) -> list[Any]:
    return rows_json(np.array(values, np.float32))
