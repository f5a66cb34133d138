"""GRPCInferenceService."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from app.context import RequestContext, Target
from app.endpoints import Access, Endpoint, Inference, InferenceEndpoint, Run
from app.offload import LARGE_BYTES
from app.protocols.codecs.json_tensors import narrowed
from app.protocols.codecs.proto_wire import Unusual, cut_fields
from app.protocols.open_inference import catalogue, repository, tensors
from app.protocols.open_inference.catalogue import target_of
from app.protocols.open_inference.model_config import model_config
from app.protocols.open_inference.parameters import apply_parameters, refuse_unsupported
from app.protocols.open_inference.statistics import model_statistics
from app.protocols.unary import parsed, unary
from app.protos import inference
from app.service import Service
from engine import InvalidInput, Model, Signature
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


class InferProto(Inference):
    is_binary = True

    def __init__(self, context: RequestContext, route: Target | None, body: bytes) -> None:
        self._context, self.undecoded_bytes = context, len(body)
        self._request, self._raw = _parse(body)
        self.target = target_of(self._request.model_name, self._request.model_version)

    def signatures(self, model: Model) -> Sequence[Signature]:
        given = self._request.parameters
        parameters = {name: value for name in given for _, value in given[name].ListFields()}
        return [apply_parameters(self._context, model, parameters)]

    def decode(self, signature: Signature) -> tuple[Tensors, Sequence[str]]:
        request = self._request
        for tensor in (*request.inputs, *request.outputs):
            refuse_unsupported(tensor.parameters)
        return _inputs(request, self._raw, signature), [each.name for each in request.outputs]

    def encode(self, runs: Sequence[Run]) -> bytes:
        return _response(self._context, self._request.id, runs[0].outputs)


def _parse(data: bytes) -> tuple[Message, _Raw]:
    if len(data) >= LARGE_BYTES:
        with suppress(Unusual):
            rest, cut = cut_fields(memoryview(data), {_RAW_INPUT_CONTENTS})
            return parsed(_InferRequest, rest), [content for _, content in cut]
    request = parsed(_InferRequest, data)
    return request, request.raw_input_contents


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


def _response(context: RequestContext, request_id: str, outputs: Tensors) -> bytes:
    return _InferResponse(
        model_name=context.model,
        model_version=str(context.version),
        id=request_id,
        outputs=[tensors.describe_output(name, array) for name, array in outputs.items()],
        raw_output_contents=list(map(tensors.to_binary, outputs.values())),
    ).SerializeToString()


async def _live(service: Service, *_: object) -> Message:
    return {"live": service.live}


async def _ready(service: Service, *_: object) -> Message:
    return {"ready": service.ready}


async def _server_metadata(*_: object) -> Message:
    return catalogue.server_metadata()


async def _model_ready(service: Service, _: RequestContext, request: Message) -> Message:
    router, target = service.router, target_of(request.name, request.version)
    return {"ready": target.name in router and catalogue.is_ready(router, target)}


async def _model_metadata(service: Service, context: RequestContext, request: Message) -> Message:
    servable = service.lease(context, target_of(request.name, request.version))
    return catalogue.model_metadata(service.router, servable)


async def _index(service: Service, context: RequestContext, request: Message) -> Message:
    return {"models": catalogue.index(service.manager, request.ready, context.is_admin)}


async def _config(service: Service, context: RequestContext, request: Message) -> Message:
    servable = service.lease(context, target_of(request.name, request.version))
    return {"config": model_config(servable)}


async def _statistics(service: Service, _: RequestContext, request: Message) -> Message:
    return await model_statistics(service, target_of(request.name, request.version))


# KServe's form of these two has the model's name where Triton's has the repository's.
async def _load(service: Service, context: RequestContext, request: Message) -> Message:
    name = request.model_name or request.repository_name
    await repository.load(service, context, name, request.parameters)
    return {} if request.model_name else {"model_name": name, "isLoaded": True}


async def _unload(service: Service, context: RequestContext, request: Message) -> Message:
    name = request.model_name or request.repository_name
    await repository.unload(service, context, name)
    return {} if request.model_name else {"model_name": name, "isUnloaded": True}


_NAME = "inference.GRPCInferenceService"
SERVICES: dict[str, Mapping[str, Endpoint | InferenceEndpoint]] = {
    _NAME: {
        "ModelInfer": InferenceEndpoint("infer", InferProto),
        **unary(_NAME, Access.OPEN, ServerLive=_live, ServerReady=_ready),
        **unary(
            _NAME,
            Access.USER,
            ModelReady=_model_ready,
            ServerMetadata=_server_metadata,
            ModelMetadata=_model_metadata,
            ModelConfig=_config,
            ModelStatistics=_statistics,
            RepositoryIndex=_index,
        ),
        **unary(_NAME, Access.ADMIN, RepositoryModelLoad=_load, RepositoryModelUnload=_unload),
    }
}
