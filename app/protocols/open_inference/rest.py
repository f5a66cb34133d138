"""Inference over HTTP, with JSON and binary tensors, and the routes that need an admin."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np

from app.context import RequestContext, Target
from app.endpoints import Access, Endpoint, Inference, InferenceEndpoint, Run
from app.offload import offload
from app.protocols.codecs.json_reading import member, parse_json, shown
from app.protocols.codecs.json_tensors import to_tensor
from app.protocols.codecs.json_writing import tensor_json, to_json
from app.protocols.http import JSON, Reply
from app.protocols.open_inference import repository, tensors
from app.protocols.open_inference.catalogue import target_of
from app.protocols.open_inference.parameters import apply_parameters, refuse_unsupported
from app.service import Service
from engine import InvalidInput, Model, Signature
from engine.dtypes import STRING, is_float
from engine.runtime.signature import Tensors

_PATH = re.compile(rb"/v2/models/(.+?)(?:/versions/([^/]+))?/infer")
_REPOSITORY_PATH = re.compile(rb"/v2/repository/models/(.+)/(load|unload)")
_JSON_LENGTH = b"inference-header-content-length"


@dataclass(frozen=True)
class _Wanted:
    """What the reply is to hold."""

    id: str
    outputs: list[str]  # none: all
    binary: dict[str, bool]  # by output


def route(method: str, path: bytes) -> Endpoint | InferenceEndpoint | None:
    if method == "POST" and (match := _PATH.fullmatch(path)):
        name, version = map(unquote, match.groups(b""))
        return InferenceEndpoint("infer", InferJson, target_of(name, version))
    if method == "POST" and (match := _REPOSITORY_PATH.fullmatch(path)):
        name, verb = map(unquote, match.groups())
        return Endpoint(partial(_load_or_unload, name, verb), Access.ADMIN)
    return None


async def _load_or_unload(
    name: str, verb: str, service: Service, context: RequestContext, body: bytes
) -> Reply:
    options = await offload(len(body), parse_json, body, context.json_bytes) if body else {}
    parameters = member(_present(options), "parameters", dict, {})
    if verb == "load":
        await repository.load(service, context, name, parameters)
    else:
        await repository.unload(service, context, name)
    return 200, JSON, b"{}"


class InferJson(Inference):
    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        assert route
        self._context, self.target, self.undecoded_bytes = context, route, len(body)
        length = _json_length(given := context.header(_JSON_LENGTH), body)
        self._binary, self._is_raw = memoryview(body)[length:], not length and given is not None
        self._document: dict[str, Any] = {"parameters": {"binary_data_output": True}}
        if not self._is_raw:
            self._document = _present(
                parse_json(body[:length], context.json_bytes, with_tensors=True)
            )
        self._parameters = member(self._document, "parameters", dict, {})

    def signatures(self, model: Model) -> Sequence[Signature]:
        return [apply_parameters(self._context, model, self._parameters)]

    def decode(self, signature: Signature) -> tuple[Tensors, Sequence[str]]:
        document, self._document = self._document, {}
        self._wanted = _wanted(document, self._parameters, signature)
        if self._is_raw:
            return _raw_input(self._binary, signature), ()
        max_depth = self._context.settings.max_json_depth
        return _inputs(document, self._binary, signature, max_depth), self._wanted.outputs

    def encode(self, runs: Sequence[Run]) -> Reply:
        return _reply(self._context, self._wanted, runs[0].outputs)


def _json_length(given: bytes | None, body: bytes) -> int:
    if given is None:
        return len(body)
    if not (given.isdigit() and len(given) < 20 and int(given) <= len(body)):
        raise InvalidInput(f"Inference-Header-Content-Length must be from 0 to {len(body)}.")
    return int(given)


def _present(members: dict[str, Any]) -> dict[str, Any]:
    """Generated clients write null for what they leave out."""
    if None in members.values():
        return {key: value for key, value in members.items() if value is not None}
    return members


def _entries(document: dict[str, Any], key: str, default: Any = None) -> list[tuple[Any, ...]]:
    """The name, parameters and object of each tensor in a list."""
    entries = []
    for entry in member(document, key, list, default):
        if type(entry) is not dict:
            raise InvalidInput(f'Each of "{key}" must be an object, not {shown(entry)}.')
        entry = _present(entry)
        parameters = member(entry, "parameters", dict, {})
        refuse_unsupported(parameters)
        entries.append((member(entry, "name", str), parameters, entry))
    return entries


def _wanted(document: dict[str, Any], parameters: dict[str, Any], signature: Signature) -> _Wanted:
    all_binary = member(parameters, "binary_data_output", bool, False)
    listed = _entries(document, "outputs", [])
    binary = dict.fromkeys(signature.outputs, all_binary)
    binary |= {name: member(own, "binary_data", bool, all_binary) for name, own, _ in listed}
    return _Wanted(member(document, "id", str, ""), [name for name, _, _ in listed], binary)


def _inputs(
    document: dict[str, Any], binary: memoryview, signature: Signature, max_depth: int
) -> Tensors:
    inputs: Tensors = {}
    for name, parameters, entry in _entries(document, "inputs"):
        datatype, sizes = member(entry, "datatype", str), member(entry, "shape", list)
        dtype, shape = tensors.declared_input(signature, inputs, name, datatype, sizes)
        if ("binary_data_size" in parameters) == ("data" in entry):
            raise InvalidInput(f"Input {name!r} needs exactly one of data and binary_data_size.")
        if "data" in entry:
            values = to_tensor(name, entry["data"], dtype, max_depth)
            inputs[name] = tensors.shaped(name, values, shape)
            continue
        size = member(parameters, "binary_data_size", int)
        if not 0 <= size <= len(binary):
            raise InvalidInput(
                f"Input {name!r} has a binary_data_size of {size}, but {len(binary)} bytes are "
                "left after Inference-Header-Content-Length and the earlier inputs."
            )
        inputs[name], binary = tensors.from_binary(name, binary[:size], dtype, shape), binary[size:]
    if len(binary):
        raise InvalidInput(f"The body ends with {len(binary)} bytes that belong to no input.")
    return inputs


def _raw_input(data: memoryview, signature: Signature) -> Tensors:
    """A body without JSON is the only input; its length gives the one size that may be free."""
    if len(signature.inputs) != 1:
        raise InvalidInput(f"A body without JSON is one input, not {list(signature.inputs)}.")
    ((name, spec),) = signature.inputs.items()
    declared = (None,) if spec.shape is None else spec.shape
    fixed = math.prod(size for size in declared if size is not None)
    is_text = spec.dtype == STRING
    if declared.count(None) > 1 or not fixed or (is_text and fixed != 1):
        raise InvalidInput(f"A body without JSON cannot fill {name!r}, of {spec.shape_text()}.")
    free = 1 if is_text else len(data) // (fixed * spec.dtype.itemsize)
    shape = tuple(free if size is None else size for size in declared)
    if is_text:
        return {name: np.array([bytes(data)], STRING).reshape(shape)}
    return {name: tensors.from_binary(name, data, spec.dtype, shape)}


def _reply(context: RequestContext, wanted: _Wanted, outputs: Tensors) -> Reply:
    entries, blobs = [], []
    for name, array in outputs.items():
        entry = tensors.describe_output(name, array)
        if wanted.binary[name]:
            blobs.append(tensors.to_binary(array))
            entry["parameters"] = {"binary_data_size": len(blobs[-1])}
        elif is_float(array.dtype) and not np.isfinite(array).all():
            raise InvalidInput(
                f"Output {name!r} holds NaN or an infinity, which JSON cannot. Ask for it in "
                'binary, with the parameter "binary_data_output": true, or use gRPC.'
            )
        else:
            entry["data"] = tensor_json(array.ravel())
        entries.append(entry)
    model = {"model_name": context.model, "model_version": str(context.version)}
    text = to_json({**model, "id": wanted.id, "outputs": entries})
    if not blobs:
        return 200, JSON, text
    headers = [(b"content-type", b"application/octet-stream"), (_JSON_LENGTH, b"%d" % len(text))]
    return 200, headers, b"".join([text, *blobs])
