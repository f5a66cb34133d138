"""GRPCInferenceService."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from app.call import Call, version_number
from app.codecs.json_tensors import narrowed
from app.codecs.proto_wire import Unusual, cut_fields
from app.open_inference import catalogue, tensors
from app.open_inference.infer import choose_lane, refuse_unsupported
from app.protos import inference
from app.rpc.methods import Method
from app.service import LARGE_BYTES, Service, off_loop_if_large, size_of
from engine import InvalidInput, Signature
from engine.dtypes import STRING, Array, DType
from engine.protos import Message
from engine.runtime.signature import Tensors

_InferRequest, _InferResponse = inference("ModelInferRequest"), inference("ModelInferResponse")
_RAW_INPUT_CONTENTS = 7
# The field of InferTensorContents for each datatype, and the dtype of that field's items.
_CONTENTS: dict[str, tuple[str, Any]] = {
    "BOOL": ("bool", bool),
    **dict.fromkeys(("INT8", "INT16", "INT32"), ("int", np.int32)),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), ("uint", np.uint32)),
    "INT64": ("int64", np.int64),
    "UINT64": ("uint64", np.uint64),
    "FP32": ("fp32", np.float32),
    "FP64": ("fp64", np.float64),
    "BYTES": ("bytes", STRING),
}
_Raw = Sequence[bytes | memoryview]


def _parse_infer(data: bytes) -> tuple[Message, _Raw, int]:
    if len(data) >= LARGE_BYTES:
        with suppress(Unusual):
            rest, cut = cut_fields(memoryview(data), {_RAW_INPUT_CONTENTS})
            return _InferRequest.FromString(rest), [content for _, content in cut], len(data)
    request = _InferRequest.FromString(data)
    return request, request.raw_input_contents, len(data)


async def _infer(service: Service, call: Call, parsed: tuple[Message, _Raw, int]) -> bytes:
    request, raw, size = parsed
    parameters = {
        name: value for name, given in request.parameters.items() for _, value in given.ListFields()
    }
    version = version_number(request.model_version)
    lane = choose_lane(service, call, request.model_name, version, parameters)
    for tensor in (*request.inputs, *request.outputs):
        refuse_unsupported(tensor.parameters)
    inputs = await off_loop_if_large(size, _inputs, request, raw, lane.signature)
    outputs = await service.predict(call, lane, inputs, [each.name for each in request.outputs])
    return await off_loop_if_large(size_of(outputs), _response, call, request.id, outputs)


def _inputs(request: Message, raw: _Raw, signature: Signature) -> Tensors:
    given = request.inputs
    if raw and (len(raw) != len(given) or any(each.contents.ListFields() for each in given)):
        raise InvalidInput(
            f"raw_input_contents has {len(raw)} entries for {len(given)} inputs. It must have one "
            "for each, and then no input may have contents."
        )
    inputs: Tensors = {}
    for position, tensor in enumerate(given):
        name = tensor.name
        dtype, shape = tensors.declared_input(
            signature, inputs, name, tensor.datatype, tensor.shape
        )
        if raw:
            inputs[name] = tensors.from_binary(name, raw[position], dtype, shape)
        else:
            inputs[name] = tensors.shaped(name, _typed_values(tensor, dtype), shape)
    return inputs


def _typed_values(tensor: Message, dtype: DType) -> Array:
    if tensor.datatype not in _CONTENTS:
        raise InvalidInput(f"Input {tensor.name!r} must be sent in raw_input_contents.")
    field, item = _CONTENTS[tensor.datatype]
    stored = getattr(tensor.contents, f"{field}_contents")
    try:
        return narrowed(np.array(list(stored) if dtype == STRING else stored, item), dtype)
    except InvalidInput as error:
        raise InvalidInput(f"Input {tensor.name!r} is {tensor.datatype}, but {error}.") from None


def _response(call: Call, request_id: str, outputs: Tensors) -> bytes:
    return _InferResponse(
        model_name=call.model,
        model_version=str(call.version),
        id=request_id,
        outputs=[tensors.describe_output(name, array) for name, array in outputs.items()],
        raw_output_contents=list(map(tensors.to_binary, outputs.values())),
    ).SerializeToString()


async def _live(*_: object) -> Message:
    return {"live": True}


async def _ready(service: Service, *_: object) -> Message:
    return {"ready": service.ready}


async def _server_metadata(*_: object) -> Message:
    return catalogue.server_metadata()


async def _model_ready(service: Service, _: Call, request: Message) -> Message:
    repository, name, version = service.repository, request.name, version_number(request.version)
    return {"ready": name in repository and catalogue.is_ready(repository, name, version)}


async def _model_metadata(service: Service, _: Call, request: Message) -> Message:
    version = version_number(request.version)
    return catalogue.model_metadata(service.repository, request.name, version)


async def _index(service: Service, call: Call, request: Message) -> Message:
    return {"models": catalogue.index(service.repository, request.ready, call.is_admin)}


SERVICES = {
    "inference.GRPCInferenceService": {
        "ServerLive": Method(_live, is_open=True),
        "ServerReady": Method(_ready, is_open=True),
        "ModelReady": Method(_model_ready),
        "ServerMetadata": Method(_server_metadata),
        "ModelMetadata": Method(_model_metadata),
        "ModelInfer": Method(_infer, "infer", _parse_infer),
        "RepositoryIndex": Method(_index),
    }
}
