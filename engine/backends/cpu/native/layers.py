"""Dense and convolution layers, which take in the bias, sum and activation that follow them.

Each of those nodes makes the layer's op anew. What then goes unused is left out of the model.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.backends.cpu.lowering import FLOAT32, Lowering
from engine.backends.cpu.native.library import Activation
from engine.backends.cpu.onnx_graph import OnnxNode, Value
from engine.dtypes import Array
from engine.graph import dims, families
from engine.graph.dims import Shape
from engine.graph.ir import Node, Tensor
from engine.graph.passes.operands import holds_only
from engine.graph.shapes.registry import Unknown, known, require, shape

_LARGE_MAP = 1 << 17  # floats


@dataclass(frozen=True)
class Layer:
    op: str
    settings: Sequence[int]  # those that follow the activation
    source: Tensor
    weights: Value
    shape: Shape
    bias: Array | None = None
    addend: Value | None = None
    activation: Activation = Activation.Affine
    views: tuple[OnnxNode, ...] = ()  # reshapes of the result
    extras: tuple[Value, ...] = ()  # further inputs of the op
    before: tuple["Layer", ...] = ()  # layers that the same op runs first, from their own source


def extended(g: Lowering, layers: dict[Tensor, Layer], node: Node) -> Layer:
    """The layer that also does the work of `node`."""
    require(node.dtypes == (FLOAT32,))
    if node.op in families.ADDS:
        return _with_sum(g, layers, node)
    source, activation, uses = activated(g, node)
    layer = _open_layer(g, layers, source, uses)
    return replace(layer, activation=activation)


def as_bottleneck(g: Lowering, layers: dict[Tensor, Layer], node: Node, last: Layer) -> Layer:
    """A convolution, a depthwise one and `last`, as one op if the maps between them are large."""
    chain, tensor = [last], node.inputs[0]
    for op in ("Depthwise", "Convolution"):
        layer = layers.get(tensor)
        if not layer or layer.op != op or layer.addend or layer.views:
            return last
        if len(g.consumers(tensor)) > 1:
            return last
        chain.insert(0, layer)
        tensor = layer.source
    sizes = chain[0].shape[1:]
    if all(isinstance(size, int) for size in sizes) and known(dims.product(sizes)) < _LARGE_MAP:
        return last
    return replace(last, op="Bottleneck", before=tuple(chain[:2]))


def _open_layer(g: Lowering, layers: dict[Tensor, Layer], tensor: Tensor, uses: int = 1) -> Layer:
    require(tensor in layers and len(g.consumers(tensor)) == uses)
    require(layers[tensor].activation == Activation.Affine)
    return layers[tensor]


def activated(g: Lowering, node: Node) -> tuple[Tensor, Activation, int]:
    """The argument of an activation, and how many of its nodes use that."""
    if node.op in ("Relu", "Relu6", "Sigmoid", "Tanh"):
        return node.inputs[0], Activation[node.op], 1
    if node.op == "_Gelu":
        return node.inputs[0], Activation["GeluTanh" if node.attrs["approximate"] else "Gelu"], 1
    require(node.op == "Mul")
    for x, gate in (node.inputs, node.inputs[::-1]):
        if _argument(g, gate, "Sigmoid") is x:
            return x, Activation.Swish, 2
        clipped = _argument(g, gate, "Mul", 1 / 6)
        if _argument(g, _argument(g, clipped, "Relu6"), "AddV2", 3) is x:
            return x, Activation.HardSwish, 2
    raise Unknown


def _argument(g: Lowering, result: Tensor | None, op: str, number: float = 0) -> Tensor | None:
    """The `x` of a result that is `op(x)`, or `op(x, number)`, and has one use."""
    if result is None or result.node.op != op or len(g.consumers(result)) != 1:
        return None
    x, *others = sorted(result.node.inputs, key=lambda tensor: tensor.is_constant)
    return x if all(each.shape == () and holds_only(each, number) for each in others) else None


def _with_sum(g: Lowering, layers: dict[Tensor, Layer], node: Node) -> Layer:
    for result, other in (node.inputs[::-1], node.inputs):
        try:
            layer = _open_layer(g, layers, result)
            require(layer.addend is None and shape(result) == shape(node.outputs[0]))
            if other.is_constant:
                require(layer.bias is None)
                return replace(layer, bias=_by_column(other.value, shape(result), layer.shape))
            require(layer.op != "Depthwise" and shape(other) == shape(result))
            return replace(layer, addend=g.value(other))
        except Unknown:
            continue
    raise Unknown


def _by_column(values: Array, view: Shape, own: Shape) -> Array:
    """Attention's biases are `[heads, depth]`, added after the columns are split that way."""
    columns = known(own[-1])
    for start in reversed(range(len(view))):
        sizes = view[start:]
        if dims.product(sizes) == columns and set(values.shape[: -len(sizes)]) <= {1}:
            row = values.reshape(values.shape[-len(sizes) :])
            return np.broadcast_to(row, tuple(map(known, sizes))).reshape(columns)
    raise Unknown
