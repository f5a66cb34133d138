"""Predict's messages."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from app.context import RequestContext, Target
from app.endpoints import Inference, Run
from app.protocols.codecs.proto_wire import Unusual, cut_fields
from app.protocols.tfserving.examples import PREDICT, check_method_name
from app.protocols.tfserving.model_info import resolved_spec, target_of
from app.protocols.unary import parsed
from app.protos import serving
from engine import EngineError, InvalidInput, Model, Signature, dtypes, limits
from engine.dtypes import Array, DType
from engine.errors import FailedPrecondition
from engine.limits import check_allocation
from engine.protos import Message
from engine.protos.tensors import fill_proto, filled, filled_size, stored_values
from engine.protos.varint import field_header
from engine.runtime.signature import Tensors

Shapes = dict[str, tuple[int, ...]]
_PredictRequest, _PredictResponse = serving("PredictRequest"), serving("PredictResponse")
_InputsEntry = serving("PredictRequest.InputsEntry")
_INPUTS, _OUTPUTS, _VALUE = 2, 1, 2
# The fields of a TensorProto that are an array's own bytes, and the dtype that each implies.
_CONTENT = 4
_PACKED = {5: np.dtype(np.float32), 6: np.dtype(np.float64)}
_PACKED_FIELDS = {dtype: field for field, dtype in _PACKED.items()}
_CUT_FROM_BYTES = 128 << 10


class PredictProto(Inference):
    is_binary = True

    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        self._context = context
        self._request, self._stored_inputs = parse_request(body)
        self.target = target_of(self._request.model_spec)

    def signatures(self, model: Model) -> Sequence[Signature]:
        try:
            return [model.signature(self._request.model_spec.signature_name)]
        except InvalidInput as error:  # this call alone has its own code for an unknown signature
            raise FailedPrecondition(str(error)) from error

    def added_bytes(self) -> int:
        self._inputs, self._short = self._stored_inputs()
        return declared_size(self._inputs, self._short) if self._short else 0

    def decode(self, signature: Signature) -> tuple[Tensors, Sequence[str]]:
        check_method_name(self._context.settings, signature, PREDICT)
        if self._short:
            self._inputs |= filled_inputs(self._inputs, self._short)
        return self._inputs, tuple(self._request.output_filter)

    def encode(self, runs: Sequence[Run]) -> bytes:
        context, (signature, _, _, outputs) = self._context, runs[0]
        spec = context.model, int(context.version), signature.name
        as_content = context.settings.enable_serialization_as_tensor_content
        return encode_response(spec, outputs, as_content, signature.quantised)


def parse_request(data: bytes) -> tuple[Message, Callable[[], tuple[Tensors, Shapes]]]:
    """The request, and its `stored_inputs` for later: a fault in those is reported after others."""
    if len(data) >= _CUT_FROM_BYTES:
        try:
            request, inputs = _parse_large(data)
            return request, lambda: (inputs, {})
        except (Unusual, EngineError, DecodeError):
            pass  # the ordinary way knows every form, and every error
    request = parsed(_PredictRequest, data)
    return request, partial(stored_inputs, request)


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


def _parse_large(data: bytes) -> tuple[Message, Tensors]:
    """The parser would copy each tensor into the message, and reading it would copy it again."""
    rest, entries = cut_fields(memoryview(data), {_INPUTS})
    inputs = {}
    for _, entry_bytes in entries:
        key, values = cut_fields(entry_bytes, {_VALUE})
        entry = _InputsEntry.FromString(key)
        if len(values) != 1 or key != _InputsEntry(key=entry.key).SerializeToString():
            raise Unusual
        inputs[entry.key] = _large_tensor(entry.value, values[0][1])
    return _PredictRequest.FromString(rest), inputs


def _large_tensor(tensor: Message, data: memoryview) -> Array:
    try:
        rest, bulk = cut_fields(data, {_CONTENT, *_PACKED})
    except Unusual:
        bulk = []
    if len(bulk) == 1:
        ((field, values),) = bulk
        tensor.ParseFromString(rest)
        dtype = dtypes.from_enum(tensor.dtype)
        shape = check_allocation([dim.size for dim in tensor.tensor_shape.dim], dtype)
        # Values that were sent one by one would be in `rest`, beside the dtype and shape.
        is_plain = len(tensor.ListFields()) == 2 and dtype.kind in "iuf" and len(shape) < 32
        is_whole = 0 < len(values) == math.prod(shape) * dtype.itemsize
        if is_plain and is_whole and _PACKED.get(field, dtype) == dtype:
            # A copy is aligned, which the message's bytes are not.
            return np.frombuffer(values, np.uint8).copy().view(dtype).reshape(shape)
    tensor.ParseFromString(data)
    array, shape = stored_values(tensor)
    if array.shape != shape or not array.size:
        raise Unusual
    return array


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
