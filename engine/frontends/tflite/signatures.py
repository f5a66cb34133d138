"""A TFLite model's signatures, by TensorFlow Serving's conventions."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass

from flatbuffers import flexbuffers
from google.protobuf.message import DecodeError

from engine import dtypes
from engine.errors import LoadError
from engine.frontends.savedmodel.signatures import endpoints
from engine.frontends.tflite.model import Damaged, LiteModel, Subgraph
from engine.protos import Message, message_class

_METADATA = "signature_defs_metadata"
_DEFAULT, _PREDICT = "serving_default", "tensorflow/serving/predict"
_MAX_SIGNATURES, _MAX_STORED_BYTES = 1000, 16 << 20
_SignatureDef = message_class("tensorflow.SignatureDef")
# How the FlexBuffers library fails on bytes that are none.
FLEXBUFFER_FAULTS = (struct.error, ValueError, TypeError, LookupError, OverflowError, DecodeError)


@dataclass(frozen=True)
class LiteSignature:
    definition: Message
    subgraph: int
    inputs: Mapping[str, int]  # tensors by alias, in the aliases' order
    outputs: Mapping[str, int]


def signatures_of(model: LiteModel) -> dict[str, LiteSignature]:
    """Those in the metadata, if any. Else one is made up, and the file's own come beside it."""
    main = model.subgraphs[0]
    inputs, outputs = _by_name(main, main.inputs), _by_name(main, main.outputs)
    if stored := _stored(model):
        return {
            name: LiteSignature(
                definition,
                0,
                _resolved(name, definition.inputs, inputs),
                _resolved(name, definition.outputs, outputs),
            )
            for name, definition in stored.items()
        }
    # Of two names that differ only after the colon, the later one takes the alias.
    inputs, outputs = (
        {name.partition(":")[0]: index for name, index in sorted(named.items())}
        for named in (inputs, outputs)
    )
    found = {_DEFAULT: _described(model, 0, inputs, outputs)}
    is_whole = (len(inputs), len(outputs)) == (len(set(main.inputs)), len(set(main.outputs)))
    if len(model.signatures) > _MAX_SIGNATURES:
        raise Damaged(f"it has more than {_MAX_SIGNATURES} signatures")
    for name, own in model.signatures.items():
        if name != _DEFAULT or own.subgraph or not is_whole:
            key = f"tflite_{name}" if name == _DEFAULT else name
            found[key] = _described(model, own.subgraph, own.inputs, own.outputs)
    return found


def _by_name(subgraph: Subgraph, indices: tuple[int, ...]) -> dict[str, int]:
    named: dict[str, int] = {}
    for index in indices:
        if named.setdefault(name := subgraph.tensors[index].name, index) != index:
            raise Damaged(f"two of its inputs or outputs are named {name!r}")
    return named


def _stored(model: LiteModel) -> dict[str, Message]:
    if _METADATA not in model.metadata:
        return {}
    found, size = {}, 0
    try:
        entries = flexbuffers.GetRoot(bytes(model.metadata[_METADATA])).AsMap
        for position in range(len(entries)):
            name = entries.Keys[position].AsKey
            serialised = bytes(entries.Values[position].AsStringBytes)
            size += len(name) + len(serialised)
            if position >= _MAX_SIGNATURES or size > _MAX_STORED_BYTES:
                raise ValueError("it is too large")
            found[name] = _SignatureDef.FromString(serialised)
    except FLEXBUFFER_FAULTS as error:
        raise Damaged(f"its {_METADATA} cannot be read ({error})") from error
    return found


def _resolved(name: str, infos: Message, tensors: Mapping[str, int]) -> dict[str, int]:
    """Early converters dropped the `:0` from a tensor's name."""
    found = {}
    for alias, endpoint in endpoints(infos).items():
        wanted = endpoint.tensor_name
        stored = wanted if wanted in tensors else wanted.partition(":")[0]
        if stored not in tensors:
            raise LoadError(
                f"Signature {name!r} names tensor {wanted!r}, which is not among {list(tensors)}.",
                "INTERNAL",
            )
        found[alias] = tensors[stored]
        if alias in infos:
            infos[alias].name = stored
    return found


def _described(
    model: LiteModel, number: int, inputs: Mapping[str, int], outputs: Mapping[str, int]
) -> LiteSignature:
    definition = _SignatureDef(method_name=_PREDICT)
    for infos, named in ((definition.inputs, inputs), (definition.outputs, outputs)):
        for alias, index in named.items():
            tensor = model.subgraphs[number].tensors[index]
            infos[alias].name = tensor.name
            infos[alias].dtype = 0 if tensor.dtype is None else dtypes.to_enum(tensor.dtype)
            for size in tensor.shape:
                infos[alias].tensor_shape.dim.add(size=size)
    return LiteSignature(
        definition, number, dict(sorted(inputs.items())), dict(sorted(outputs.items()))
    )
