"""Puts one node in the place of each composite of a region that this back end takes whole."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from engine.ir.graph import Graph, Node, Tensor, make_constant
from engine.ir.op import Op
from engine.ops.rules.views import RESHAPES
from engine.rewrite.fuse.composites import Attention, Layer
from engine.rewrite.fuse.search import find_composites

# A layer's inputs are its core's, then its bias and its addend if the attributes say so.
DENSE, CONVOLUTION, TRANSPOSED = Op("DenseLayer"), Op("ConvolutionLayer"), Op("TransposedLayer")
_LAYERS = {"Dot": DENSE, "Convolution": CONVOLUTION, "TransposedConvolution": TRANSPOSED}
PROJECTIONS = Op("Projections")  # dense layers side by side: one input, the matrices, the biases
ATTENTION = Op("Attention")  # queries, keys, values, the biases, then the mask
COMPOSITES = frozenset(op.name for op in (*_LAYERS.values(), PROJECTIONS, ATTENTION))
_ALIGNED_COLUMNS = 8


def fused(region: Graph, follows_shapes: Callable[[Node], bool]) -> Graph:
    """The new nodes give the old tensors, whose own `node` is therefore not to be trusted."""
    composites, nodes = find_composites(region), []
    for node in region.nodes:
        made = [node]
        for found in () if follows_shapes(node) else composites.get(node, ()):
            if isinstance(found, Layer) and isinstance(found.core, Node):
                made = _layer(node, found, found.core)
            elif isinstance(found, Attention):
                made = [_attention(node, found)]
        nodes += made
    return Graph(region.inputs, _with_projections(_pruned(nodes, region.outputs)), region.outputs)


def _node(
    op: Op, name: str, inputs: Sequence[Tensor], gives: Sequence[Tensor], **attrs: Any
) -> Node:
    node = Node(op, name, inputs, attrs, ())
    node.outputs = tuple(gives)
    return node


def _layer(last: Node, layer: Layer, core: Node) -> list[Node]:
    inputs = list(core.inputs)
    if layer.bias is not None:
        inputs.append(make_constant(f"{last.name}/bias", layer.bias, layer.bias.dtype))
    inputs += [layer.addend] if layer.addend else []
    attrs = {
        "core": core,
        "has_bias": layer.bias is not None,
        "has_addend": layer.addend is not None,
        "activation": layer.activation,
    }
    nodes = [Node(_LAYERS[core.op], last.name, inputs, attrs, core.dtypes)]
    for view in layer.views:
        nodes.append(view.copy([nodes[-1].outputs[0], *view.inputs[1:]]))
    nodes[-1].outputs = last.outputs
    return nodes


def _attention(last: Node, found: Attention) -> Node:
    masks = [found.mask] if found.mask else []
    inputs = [found.queries, found.keys, found.values, *found.biases, *masks]
    return _node(ATTENTION, last.name, inputs, last.outputs, composite=found)


def _pruned(nodes: Sequence[Node], outputs: Sequence[Tensor]) -> list[Node]:
    """Without what a composite has taken in."""
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            kept.append(node)
            needed.update(node.inputs)
    return kept[::-1]


def _with_projections(nodes: list[Node]) -> list[Node]:
    """Queries, keys and values that are made from one tensor become one product."""
    makers = {tensor: node for node in nodes for tensor in node.outputs}
    siblings: dict[Tensor, set[Node]] = defaultdict(set)
    for node in nodes:
        for tensor in node.inputs[:3] if node.definition is ATTENTION else ():
            maker = makers.get(tensor)
            while maker and maker.op in (*RESHAPES, "Transpose", "Mul", "Div"):
                maker = makers.get(maker.inputs[0])
            if maker and _is_projection(maker):
                siblings[maker.inputs[0]].add(maker)
    replaced: dict[Node, Node | None] = {}
    for source, group in siblings.items():
        layers = [node for node in nodes if node in group]
        if len(layers) > 1:
            inputs = [source, *(layer.inputs[1] for layer in layers), *map(_bias, layers)]
            outputs = [layer.outputs[0] for layer in layers]
            replaced |= dict.fromkeys(layers)
            replaced[layers[0]] = _node(PROJECTIONS, layers[0].name, inputs, outputs)
    return [kept for node in nodes if (kept := replaced.get(node, node))]


def _is_projection(node: Node) -> bool:
    return (
        node.definition is DENSE
        and node.attrs["activation"] == "Affine"
        and not (node.attrs["has_addend"] or node.attrs["core"].attrs["transposes"][1])
        and node.inputs[1].value.shape[1] % _ALIGNED_COLUMNS == 0
    )


def _bias(layer: Node) -> Tensor:
    zeros = np.zeros(layer.inputs[1].value.shape[1], np.float32)
    return layer.inputs[2] if layer.attrs["has_bias"] else make_constant("", zeros, zeros.dtype)
