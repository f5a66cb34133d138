"""Predict's messages."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from app.context import RequestContext, Target
from app.endpoints import Inference, Run
from app.protocols.tfserving.examples import PREDICT, check_method_name
from app.protocols.tfserving.model_info import resolved_spec, target_of
from app.protocols.unary import parsed
from app.protos import serving
from engine import EngineError, InvalidInput, Model, Signature, dtypes, limits
from engine.dtypes import DType
from engine.errors import FailedPrecondition
from engine.limits import check_allocation
from engine.protos import Message
from engine.protos.tensors import fill_proto, filled, filled_size, stored_values
from engine.protos.varint import field_header
from engine.runtime.signature import Tensors
from native import host_ops

Shapes = dict[str, tuple[int, ...]]
_PredictRequest, _PredictResponse = serving("PredictRequest"), serving("PredictResponse")
_InputsEntry = serving("PredictRequest.InputsEntry")
_OUTPUTS, _VALUE = 1, 2
# The fields of a TensorProto that are an array's own bytes.
_CONTENT = 4
_PACKED_FIELDS = {np.dtype(np.float32): 5, np.dtype(np.float64): 6}
_REMEMBERED_BYTES = 256


class Envelope(NamedTuple):
    """A request without the inputs that were read natively. Requests share it."""

    target: Target
    signature_name: str
    output_filter: tuple[str, ...]
    with_inputs: Message | None  # the message, if it still has some


class PredictProto(Inference):
    is_binary = True

    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        self._context = context
        self._envelope, self._inputs = parse_request(body)
        self._short: Shapes = {}
        self.target = self._envelope.target

    def signatures(self, model: Model) -> Sequence[Signature]:
        try:
            return [model.signature(self._envelope.signature_name)]
        except InvalidInput as error:  # this call alone has its own code for an unknown signature
            raise FailedPrecondition(str(error)) from error

    def added_bytes(self) -> int:
        if (request := self._envelope.with_inputs) is None:
            return 0
        others, self._short = stored_inputs(request)
        self._inputs |= others
        return declared_size(self._inputs, self._short) if self._short else 0

    def decode(self, signature: Signature) -> tuple[Tensors, Sequence[str]]:
        check_method_name(self._context.settings, signature, PREDICT)
        if self._short:
            self._inputs |= filled_inputs(self._inputs, self._short)
        return self._inputs, self._envelope.output_filter

    def encode(self, runs: Sequence[Run]) -> bytes:
        context, (signature, _, _, outputs) = self._context, runs[0]
        spec = context.model, int(context.version), signature.name
        as_content = context.settings.enable_serialization_as_tensor_content
        return encode_response(spec, outputs, as_content, signature.quantised)


def parse_request(data: bytes) -> tuple[Envelope, Tensors]:
    """Unusual inputs are left for later: a fault in those is reported after others."""
    rest, inputs = host_ops.split_predict(data, limits.max_tensor_bytes) or (data, {})
    envelope = (_remembered if len(rest) <= _REMEMBERED_BYTES else _envelope)(rest)
    if envelope.with_inputs and not inputs.keys().isdisjoint(envelope.with_inputs.inputs):
        return _envelope(data), {}  # of two inputs with one name, the later counts
    return envelope, inputs


def _envelope(data: bytes) -> Envelope:
    request = parsed(_PredictRequest, data)
    spec, with_inputs = request.model_spec, request if request.inputs else None
    return Envelope(target_of(spec), spec.signature_name, tuple(request.output_filter), with_inputs)


_remembered = lru_cache(256)(_envelope)


def decode_inputs(request: Message) -> Tensors:
    inputs, short = stored_inputs(request)
    declared_size(inputs, short)
    return inputs | filled_inputs(inputs, short)


def stored_inputs(request: Message) -> tuple[Tensors, Shapes]:
    """The values that were sent, and the shapes of the inputs that have too few for theirs."""
    inputs, short, protos = {}, {}, request.inputs
    for alias in protos:
        try:
            inputs[alias], shape = stored_values(protos[alias])
            if 0 in shape:  # it takes no memory, but its other sizes still count as rows
                check_allocation([size or 1 for size in shape], inputs[alias].dtype)
        except EngineError as error:
            raise InvalidInput(f"Input {alias!r}: {error}") from error
        if inputs[alias].shape != shape:
            short[alias] = shape
    return inputs, short


def declared_size(inputs: Tensors, short: Shapes) -> int:
    """The bytes of all inputs once they are filled, if that is allowed."""
    size = sum(filled_size(a, short.get(alias, a.shape)) for alias, a in inputs.items())
    if size > limits.max_tensor_bytes:
        raise InvalidInput(
            f"The inputs need {size} bytes in all, but max_tensor_bytes is "
            f"{limits.max_tensor_bytes}."
        )
    return size


def filled_inputs(inputs: Tensors, short: Shapes) -> Tensors:
    return {alias: filled(inputs[alias], shape) for alias, shape in short.items()}


def encode_response(
    spec: tuple[str, int, str], outputs: Tensors, as_content: bool, quantised: Mapping[str, int]
) -> bytes:
    """Messages that follow each other are read as one, so floats are copied only once."""
    parts: list[Any] = [_spec_field(*spec)]
    for alias, array in outputs.items():
        if array.size and array.dtype in _PACKED_FIELDS:
            field = _CONTENT if as_content else _PACKED_FIELDS[array.dtype]
            head = _output_head(alias, array.dtype, array.shape, field)
            parts += head, np.ascontiguousarray(array)
        else:
            response = _PredictResponse()
            fill_proto(response.outputs[alias], array, as_content)
            if alias in quantised:
                response.outputs[alias].dtype = quantised[alias]
            parts.append(response.SerializeToString())
    return b"".join(parts)


@lru_cache(1024)
def _spec_field(name: str, version: int, signature_name: str) -> bytes:
    spec = resolved_spec(name, version, signature_name)
    return _PredictResponse(model_spec=spec).SerializeToString()


@lru_cache(1024)
def _output_head(alias: str, dtype: DType, shape: tuple[int, ...], field: int) -> bytes:
    """An entry of the outputs, up to the bytes of its values."""
    size = math.prod(shape) * dtype.itemsize

    def opened(number: int, start: bytes) -> bytes:
        return field_header(number, len(start) + size) + start

    entry = _InputsEntry(key=alias)
    described = type(entry.value)(
        dtype=dtypes.to_enum(dtype), tensor_shape={"dim": [{"size": n} for n in shape]}
    )
    tensor = described.SerializeToString() + opened(field, b"")
    return opened(_OUTPUTS, entry.SerializeToString() + opened(_VALUE, tensor))
