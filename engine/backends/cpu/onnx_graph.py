"""An ONNX graph under construction, and its serialisation."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.backends.cpu.runtime import ELEMENT_TYPES, OPSETS
from engine.dtypes import Array, DType
from engine.graph.dims import Shape
from engine.protos import Message, add_descriptors, message_class

add_descriptors(Path(__file__).parent)
_Model = message_class("onnx.ModelProto")
_Attribute = message_class("onnx.AttributeProto")
_IR_VERSION = 10
_MAX_INLINE_BYTES = 1024  # larger constants are handed over as arrays, past protobuf's limits


@dataclass(eq=False, slots=True)
class Value:
    dtype: DType
    constant: Array | None = None


@dataclass(eq=False, slots=True)
class OnnxNode:
    op: str
    inputs: Sequence[Value | None]  # None leaves out an optional input
    outputs: Sequence[Value]
    attrs: dict[str, Any]


@dataclass(frozen=True)
class OnnxGraph:
    inputs: Sequence[tuple[Value, Shape | None]]
    nodes: Sequence[OnnxNode]
    outputs: Sequence[Value]


def serialise(graph: OnnxGraph) -> tuple[bytes, dict[str, Array]]:
    """The model and its large constants. Inputs are named `in0`..., and outputs `out0`..."""
    opsets = [{"domain": domain, "version": version} for domain, version in OPSETS.items()]
    model, weights = _Model(ir_version=_IR_VERSION, opset_import=opsets), dict[str, Array]()
    _write(model.graph, graph, "", weights)
    return model.SerializeToString(), weights


def _write(graph: Message, source: OnnxGraph, scope: str, weights: dict[str, Array] | None) -> None:
    graph.name = f"{scope}region"
    names: dict[Value | None, str] = {None: ""}

    def name_of(value: Value | None) -> str:
        if value not in names:
            names[value] = f"{scope}v{len(names)}"
            if value is not None and value.constant is not None:
                _add_initializer(graph, names[value], value.constant, weights)
        return names[value]

    for position, (value, shape) in enumerate(source.inputs):
        names[value] = f"{scope}in{position}"
        _describe(graph.input.add(name=names[value]), value.dtype, shape)
    for position, value in enumerate(source.outputs):
        names[value] = f"{scope}out{position}"
        _describe(graph.output.add(name=names[value]), value.dtype, None)
    for node in _needed(source.nodes, source.outputs):
        sources, targets = list(map(name_of, node.inputs)), list(map(name_of, node.outputs))
        while not sources[-1]:  # an empty name for its bias keeps a convolution off the fast path
            sources.pop()
        domain, _, op = node.op.rpartition(".")
        stored = graph.node.add(
            domain=domain, op_type=op, name=targets[0], input=sources, output=targets
        )
        for name, attr in node.attrs.items():
            _add_attribute(stored, name, attr)


def _needed(nodes: Sequence[OnnxNode], outputs: Sequence[Value]) -> list[OnnxNode]:
    used: set[Value | None] = set(outputs)
    kept = []
    for node in reversed(nodes):
        if used.intersection(node.outputs):
            kept.append(node)
            used.update(node.inputs)
    return kept[::-1]


def _describe(info: Message, dtype: DType, shape: Shape | None) -> None:
    tensor_type = info.type.tensor_type
    tensor_type.elem_type = ELEMENT_TYPES[dtype][0]
    if shape is not None:
        tensor_type.shape.SetInParent()
        for size in shape:
            if isinstance(size, int):
                tensor_type.shape.dim.add(dim_value=size)
            else:
                tensor_type.shape.dim.add(dim_param=repr(size))


def _add_initializer(
    graph: Message, name: str, array: Array, weights: dict[str, Array] | None
) -> None:
    tensor = graph.initializer.add(name=name, dims=array.shape)
    tensor.data_type = ELEMENT_TYPES[array.dtype][0]
    if weights is None or array.nbytes <= _MAX_INLINE_BYTES:
        tensor.raw_data = array.tobytes()
    else:
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value="memory")
        weights[name] = array


def _add_attribute(node: Message, name: str, value: Any) -> None:
    if isinstance(value, OnnxGraph):  # only the outermost graph can be handed arrays
        _write(node.attribute.add(name=name, type=_Attribute.GRAPH).g, value, f"{node.name}_", None)
    elif isinstance(value, str):
        node.attribute.add(name=name, type=_Attribute.STRING, s=value.encode())
    elif isinstance(value, float):
        node.attribute.add(name=name, type=_Attribute.FLOAT, f=value)
    elif isinstance(value, int):
        node.attribute.add(name=name, type=_Attribute.INT, i=int(value))
    elif value and isinstance(value[0], str):
        node.attribute.add(name=name, type=_Attribute.STRINGS, strings=[v.encode() for v in value])
    elif value and isinstance(value[0], float):
        node.attribute.add(name=name, type=_Attribute.FLOATS, floats=value)
    else:
        node.attribute.add(name=name, type=_Attribute.INTS, ints=value)
