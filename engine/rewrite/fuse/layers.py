"""Recognises dense and convolution layers, which grow by each bias, sum and activation."""

from dataclasses import replace

import numpy as np

from engine.dtypes import Array
from engine.ir import dims
from engine.ir.decline import Attempt, Decline, require
from engine.ir.dims import Shape
from engine.ir.facts import known, rank, shape
from engine.ir.graph import Node, Tensor
from engine.ir.op import Attrs
from engine.ops.rules.views import RESHAPES
from engine.rewrite.fuse.composites import Activation, ChannelScale, Layer, Scope
from engine.rewrite.operands import is_feature_map, per_channel
from engine.rewrite.pattern import Any, Constant, Is, Match, fusion

_CONVOLUTIONS = ("Convolution", "TransposedConvolution")


@fusion("dense layer", Is("Dot", Any("x"), Constant("matrix")))
def dense(m: Match, _: Scope) -> Layer:
    require(m.x.dtype == m.matrix.dtype == m.root.dtypes[0] == np.float32, "it is not float32")
    require(m.matrix.value.ndim == 2 and m.matrix.value.size, "its weights are no matrix")
    require(not m.root.attrs["transposes"][0], "its input is transposed")
    require(rank(m.x) == 2 or m.root.attrs["broadcasts"])
    return Layer(m.root, m.root.outputs[0])


@fusion("convolution layer", Is(_CONVOLUTIONS, Any("image")))
def convolution(m: Match, scope: Scope) -> Layer:
    require(m.root.dtypes[0] == np.float32, "it is not float32")
    feeder = scope.layers.get(m.image) if scope.uses[m.image] == 1 else None
    return Layer(m.root, m.root.outputs[0], feeder=feeder)


@fusion("channel scale", Any("image") * Constant("scale") + Constant("offset"))
def channel_scale(m: Match, _: Scope) -> Layer:
    require(is_feature_map(m.image), "it follows no convolution or pool")
    scale, offset = (per_channel(tensor.value, m.image) for tensor in (m.scale, m.offset))
    return Layer(ChannelScale(m.image, scale), m.root.outputs[0], bias=offset)


def grown(node: Node, activation: Activation | None, scope: Scope) -> Layer | None:
    """The layer that also does the work of `node`."""
    with Attempt():
        if activation and activation.kind != "Relu6Sixth":
            layer = _open_layer(activation.x, scope, activation.uses)
            return replace(layer, activation=activation.kind)
        if node.op in RESHAPES and scope.uses[source := node.inputs[0]] == 1:
            viewed = scope.layers.get(source)
            return viewed and replace(viewed, views=(*viewed.views, node))
    for result, other in (node.inputs[::-1], node.inputs) if node.op == "Add" else ():
        with Attempt():
            return _with_sum(_open_layer(result, scope), result, other, node.outputs[0])
    return None


def _open_layer(tensor: Tensor, scope: Scope, uses: int = 1) -> Layer:
    require(tensor in scope.layers and scope.uses[tensor] == uses)
    require(scope.layers[tensor].activation == "Affine")
    return scope.layers[tensor]


def _with_sum(layer: Layer, result: Tensor, other: Tensor, total: Tensor) -> Layer:
    require(layer.addend is None and shape(result) == shape(total))
    attrs: Attrs = layer.core.attrs if isinstance(layer.core, Node) else {"depthwise": True}
    if not other.is_constant:
        require(not attrs.get("depthwise") and shape(other) == shape(result))
        return replace(layer, addend=other)
    require(layer.bias is None)
    if "sliding" in attrs and not attrs["sliding"].channels_last:
        require(not layer.views)
        return replace(layer, bias=per_channel(other.value, result, 1))
    return replace(layer, bias=_by_column(other.value, shape(result), shape(layer.result)))


def _by_column(values: Array, view: Shape, own: Shape) -> Array:
    """Attention's biases are `[heads, depth]`, added after the columns are split that way."""
    columns = known(own[-1])
    for start in reversed(range(len(view))):
        sizes = view[start:]
        if dims.product(sizes) == columns and set(values.shape[: -len(sizes)]) <= {1}:
            row = values.reshape(values.shape[-len(sizes) :])
            return np.broadcast_to(row, tuple(map(known, sizes))).reshape(columns)
    raise Decline
