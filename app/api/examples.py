"""A request for each signature's form, short enough to read, that the model has answered."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from app.protocols.codecs.json_writing import tensor_json, text_or_b64, to_json
from app.protocols.tfserving.examples import TASKS
from engine import EngineError, Signature, dtypes
from engine.compile.shown_inputs import accepted_inputs, guessed_inputs, rehearsing
from engine.dtypes import STRING, Array
from engine.protos import Message, message_class
from engine.runtime.signature import Tensors

_SEARCH_SECONDS, _TIDY_SECONDS = 20.0, 10.0
_MAX_LISTED_VALUES = 1000  # more are shown as a shape and one value
_MAX_TRIED_VALUES = 1 << 24
_MAX_WORDS_BYTES = 1000  # a longer string is an image, in base64


def example_of(signature: Signature) -> dict[str, Any]:
    """`untried` says why the request may not work, and is empty if it has."""
    specs = signature.inputs
    shapes = {a: [size or 1 for size in spec.shape or ()] for a, spec in specs.items()}
    if any(dtypes.is_opaque(spec.dtype) for spec in specs.values()):
        return {"verb": None, "fields": [], "untried": "One of its inputs has no JSON form."}
    if sum(map(math.prod, shapes.values())) > _MAX_TRIED_VALUES:
        blanks = {
            alias: np.broadcast_to(
                np.array(b"" if s.dtype == STRING else 0, s.dtype), shapes[alias]
            )
            for alias, s in specs.items()
        }
        return _request(signature, blanks, "Its inputs are too large to try beforehand.")
    if signature.stateful:
        untried = "It keeps state, so this example has not been tried. Sending it may change that."
    else:
        try:
            inputs = accepted_inputs(rehearsing(signature, _SEARCH_SECONDS))
            return _request(signature, _tidiest(rehearsing(signature, _TIDY_SECONDS), inputs), "")
        except EngineError as error:
            untried = f"No working example was found, so edit this one. {error}"
    guesses = guessed_inputs(signature)
    return _request(signature, {alias: _tidy(array) for alias, array in guesses.items()}, untried)


def _tidiest(signature: Signature, inputs: Tensors) -> Tensors:
    """Tidies all the inputs at once, or else each one that the model allows."""
    tidy = {alias: _tidy(array) for alias, array in inputs.items()}
    if _is_answered(signature, tidy):
        return tidy
    for alias in inputs:
        if len(inputs) > 1 and _is_answered(signature, changed := inputs | {alias: tidy[alias]}):
            inputs = changed
    return inputs


def _is_answered(signature: Signature, inputs: Tensors) -> bool:
    with suppress(EngineError):
        outputs = signature(inputs).values()
        return not all(array.size and np.all(array != array) for array in outputs)
    return False


def _tidy(array: Array) -> Array:
    if array.size > _MAX_LISTED_VALUES:
        first = _tidy(array.flat[:1]).reshape(())
        return np.full(array.shape, first, array.dtype)
    if array.dtype == STRING:
        return np.array(list(map(_tidy_string, array.flat)), STRING).reshape(array.shape)
    if dtypes.is_float(array.dtype):
        return np.asarray(array.astype(np.float64).round(2), array.dtype)
    return array


def _tidy_string(data: bytes) -> bytes:
    if (example := _parsed(data)) is None:
        return _neutral(data)
    for feature in example.features.feature.values():
        if floats := feature.float_list.value:
            floats[:] = [round(value, 2) for value in floats]
        elif strings := feature.bytes_list.value:
            strings[:] = list(map(_neutral, strings))
    return example.SerializeToString(deterministic=True)


def _neutral(data: bytes) -> bytes:
    """Made-up words come from the model's tables, whose keys may be private, as users' ids are."""
    if len(data) > _MAX_WORDS_BYTES:
        return data
    return b"1" if data.isdigit() else b"this is an example" if b" " in data else b"example"


def _parsed(data: bytes) -> Message | None:
    with suppress(DecodeError):
        if (example := message_class("tensorflow.Example").FromString(data)).features.feature:
            return example
    return None


def _request(signature: Signature, inputs: Tensors, untried: str) -> dict[str, Any]:
    fields = [{"name": alias, **_field(array)} for alias, array in inputs.items()]
    # Only Open Inference can call a signature without inputs over HTTP.
    verb = "predict" if inputs else "infer"
    for task in TASKS.values():
        if task.method_name == signature.method_name and fields and "examples" in fields[0]:
            with suppress(EngineError):
                fetches = task.fetches(signature)
                if not untried:
                    task.results(rehearsing(signature, _TIDY_SECONDS)(inputs, fetches), 1)
                verb = task.api
    return {"verb": verb, "fields": fields, "untried": untried}


def _field(array: Array) -> dict[str, Any]:
    """Values are JSON in a string, for a browser would round 64-bit integers, and drop `.0`."""
    if array.size > _MAX_LISTED_VALUES and np.all(array == array.flat[0]):
        return {"shape": array.shape, "fill": _text(array.flat[:1].reshape(()))}
    is_one_string = array.dtype == STRING and array.shape == (1,)
    if is_one_string and (example := _parsed(array[0])):
        features = sorted(example.features.feature.items())
        lines = [f"  {to_json(name).decode()}: {_feature_text(each)}" for name, each in features]
        return {"examples": "[{\n" + ",\n".join(lines) + "\n}]"}
    return {"json": _text(array)}


def _text(array: Array) -> str:
    text = to_json(tensor_json(array)).decode()
    return text if array.dtype == STRING else text.replace(",", ", ")


def _feature_text(feature: Message) -> str:
    kind = feature.WhichOneof("kind") or "int64_list"
    as_json: dict[str, Callable[[Any], Any]] = {
        "bytes_list": text_or_b64,
        "float_list": lambda value: tensor_json(np.array(value, np.float32)),
        "int64_list": int,
    }
    values = list(map(as_json[kind], getattr(feature, kind).value))
    return to_json(values[0] if len(values) == 1 else values).decode()
