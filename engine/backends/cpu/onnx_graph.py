"""An ONNX graph under construction, and its serialisation."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engine.backends.cpu.runtime import ELEMENT_TYPES, OPSETS
from engine.dtypes import Array, DType
from engine.ir.dims import Shape
from engine.protos import Message, add_descriptors, message_class
from engine.protos.varint import field_header

add_descriptors(Path(__file__).parent)
_Model, _Graph, _Node, _Attribute, _Tensor = (
    message_class(f"onnx.{name}Proto") for name in ("Model", "Graph", "Node", "Attribute", "Tensor")
)
_IR_VERSION = 10
_MAX_SHARED_BYTES = 64  # equal ones get one name, so that equal nodes can be merged
_MAX_INLINE_BYTES = 1024  # larger constants are handed over as arrays, past protobuf's limits


@dataclass(eq=False, slots=True)
class Value:
    dtype: DType
    constant: Array | None = None
    shape: Shape | None = None  # for the results of our own ops, which ONNX Runtime cannot infer


# An input of one element, which our own kernels watch: they give up once it is not zero.
STOP, STOP_NAME = Value(np.dtype(np.float32)), "stop"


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
    has_stop: bool = False


def serialise(graph: OnnxGraph) -> tuple[bytes, dict[str, Array]]:
    """The model and its large constants. Inputs are named `in0`..., and outputs `out0`..."""
    opsets = [{"domain": domain, "version": version} for domain, version in OPSETS.items()]
    model, weights = _Model(ir_version=_IR_VERSION, opset_import=opsets), dict[str, Array]()
    pieces = _field(_Model.GRAPH_FIELD_NUMBER, _graph(graph, "", weights))
    return b"".join([model.SerializeToString(), *pieces]), weights


def _field(number: int, pieces: list[bytes]) -> list[bytes]:
    """Protobuf would hold the GIL, and so every request, while it copied megabytes of weights."""
    return [field_header(number, sum(map(len, pieces))), *pieces]


def _graph(source: OnnxGraph, scope: str, weights: dict[str, Array] | None) -> list[bytes]:
    graph, pieces = _Graph(name=f"{scope}region"), list[bytes]()
    names: dict[Value | None, str] = {None: "", STOP: STOP_NAME}
    small: dict[Hashable, str] = {}

    def name_of(value: Value | None) -> str:
        if value not in names:
            names[value] = name = f"{scope}v{len(names)}"
            if value is not None and (array := value.constant) is not None:
                if array.nbytes <= _MAX_SHARED_BYTES:
                    key = array.dtype, array.shape, array.tobytes()
                    names[value] = small.setdefault(key, name)
                if names[value] == name:
                    tensor = _tensor(name, array, weights)
                    pieces.extend(_field(_Graph.INITIALIZER_FIELD_NUMBER, tensor))
        return names[value]

    for position, (value, shape) in enumerate(source.inputs):
        names[value] = f"{scope}in{position}"
        _describe(graph.input.add(name=names[value]), value.dtype, shape)
    if source.has_stop:
        _describe(graph.input.add(name=STOP_NAME), STOP.dtype, (1,))
    for position, value in enumerate(source.outputs):
        names[value] = f"{scope}out{position}"
        _describe(graph.output.add(name=names[value]), value.dtype, value.shape)
    for node in needed_nodes(source.nodes, source.outputs):
        sources, targets = list(map(name_of, node.inputs)), list(map(name_of, node.outputs))
        for value in node.outputs:
            if value.shape is not None and value not in source.outputs:
                _describe(graph.value_info.add(name=names[value]), value.dtype, value.shape)
        pieces += _field(_Graph.NODE_FIELD_NUMBER, _node(node, sources, targets))
    return [graph.SerializeToString(), *pieces]


def _node(node: OnnxNode, sources: list[str], targets: list[str]) -> list[bytes]:
    while not sources[-1]:  # an empty name for its bias keeps a convolution off the fast path
        sources.pop()
    domain, _, op = node.op.rpartition(".")
    stored = _Node(domain=domain, op_type=op, name=targets[0], input=sources, output=targets)
    pieces: list[bytes] = []
    for name, attr in node.attrs.items():
        if isinstance(attr, OnnxGraph):  # only the outermost graph can be handed arrays
            head = _Attribute(name=name, type=_Attribute.GRAPH).SerializeToString()
            body = _field(_Attribute.G_FIELD_NUMBER, _graph(attr, f"{stored.name}_", None))
            pieces += _field(_Node.ATTRIBUTE_FIELD_NUMBER, [head, *body])
        else:
            _add_attribute(stored, name, attr)
    return [stored.SerializeToString(), *pieces]


def needed_nodes(nodes: Sequence[OnnxNode], outputs: Sequence[Value]) -> list[OnnxNode]:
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


def _tensor(name: str, array: Array, weights: dict[str, Array] | None) -> list[bytes]:
    tensor = _Tensor(name=name, dims=array.shape, data_type=ELEMENT_TYPES[array.dtype][0])
    if weights is None or array.nbytes <= _MAX_INLINE_BYTES:
        data = np.ascontiguousarray(array).tobytes()  # `tobytes` would transpose under the GIL
        return [tensor.SerializeToString(), *_field(_Tensor.RAW_DATA_FIELD_NUMBER, [data])]
    tensor.data_location = tensor.EXTERNAL
    tensor.external_data.add(key="location", value=name)
    weights[name] = array
    return [tensor.SerializeToString()]


def _add_attribute(node: Message, name: str, value: Any) -> None:
    if isinstance(value, str):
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
