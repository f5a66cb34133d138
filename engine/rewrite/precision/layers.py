"""Finds the layers that can run in a lower precision, and rebuilds a graph with some that do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from engine.dtypes import Array
from engine.ir.graph import Graph, Node, Tensor, make_constant
from engine.ir.narrowing import Narrowing
from engine.ops.rules.views import RESHAPES


class Layer(NamedTuple):
    """A float32 Dot with a constant matrix, or a Convolution with a constant filter."""

    node: Node
    bias: Node | None  # the Add of a constant row that alone reads its result

    @property
    def weights(self) -> Array:
        """The last two axes are input channels and columns."""
        weights: Array = self.node.inputs[1].value
        return weights.T if self.node.op == "Dot" and self.node.attrs["transposes"][1] else weights


class Treatment(NamedTuple):
    narrowing: Narrowing
    correction: Array | None = None  # added to the bias


def find_layers(graph: Graph) -> Iterator[Layer]:
    """Those in loops and branches too."""
    uses = graph.uses()
    readers = {tensor: node for node in graph.nodes for tensor in node.inputs if uses[tensor] == 1}
    for node in graph.nodes:
        for subgraph in node.subgraphs():
            yield from find_layers(subgraph)
        if node.op in ("Dot", "Convolution") and _has_float_weights(node):
            yield Layer(node, _bias(node.outputs[0], readers))


def _has_float_weights(node: Node) -> bool:
    x, weights = node.inputs
    is_float32 = x.dtype == weights.dtype == node.dtypes[0] == np.float32
    is_free = not node.attrs.get("narrowing")
    return is_float32 and is_free and weights.is_constant and not x.is_constant


def _bias(result: Tensor, readers: Mapping[Tensor, Node]) -> Node | None:
    columns, node = (result.shape or ())[-1:], readers.get(result)
    while node and node.op in RESHAPES and (node.outputs[0].shape or ())[-1:] == columns:
        node = readers.get(node.outputs[0])
    if not (columns and node and node.op == "Add"):
        return None
    return (
        node if any(t.is_constant and t.value.shape[-1:] == columns for t in node.inputs) else None
    )


def narrow_layers(graph: Graph, treatments: Mapping[Layer, Treatment]) -> Graph:
    narrowings = {layer.node: each.narrowing for layer, each in treatments.items()}
    corrections = {layer.bias: each.correction for layer, each in treatments.items()}

    def change(node: Node, inputs: Sequence[Tensor]) -> Node | None:
        if node in narrowings:
            return node.copy(inputs, {**node.attrs, "narrowing": narrowings[node]})
        if (correction := corrections.get(node)) is not None:
            return node.copy(
                make_constant(t.node.name, t.value + correction, t.dtype) if t.is_constant else t
                for t in inputs
            )
        return None

    return substituted(graph, change)


def substituted(graph: Graph, change: Callable[[Node, Sequence[Tensor]], Node | None]) -> Graph:
    """With the nodes that `change` gives, on new inputs. They must keep each output's shape."""
    moved: dict[Tensor, Tensor] = {}
    nodes = []
    for old in graph.nodes:
        inputs = [moved.get(tensor, tensor) for tensor in old.inputs]
        new = change(old, inputs) or old.copy(
            inputs, old.map_subgraphs(lambda inner: substituted(inner, change))
        )
        new.effect = old.effect  # a read of frozen state has none
        for before, after in zip(old.outputs, new.outputs, strict=True):
            after.shape, after.symbolic_value = before.shape, before.symbolic_value
            moved[before] = after
        nodes.append(new)
    return Graph(graph.inputs, nodes, [moved.get(tensor, tensor) for tensor in graph.outputs])
