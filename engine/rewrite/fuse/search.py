"""Finds the composites of a graph."""

from collections.abc import Iterable
from typing import Any

from engine.ir.graph import Graph, Node
from engine.ops.rules.views import RESHAPES
from engine.rewrite.fuse.activations import ACTIVATIONS
from engine.rewrite.fuse.attention import attention, gated_attention
from engine.rewrite.fuse.composites import Composite, Scope
from engine.rewrite.fuse.layers import channel_scale, convolution, dense, grown
from engine.rewrite.fuse.lookups import embedded_steps, wrapped_gather
from engine.rewrite.pattern import Fusion


def find_composites(graph: Graph) -> dict[Node, list[Composite]]:
    """By the node that each ends in, the one that spans most first."""
    scope, found = Scope(graph), {}
    for node in graph.nodes:
        activation = _first(ACTIVATIONS, node, scope)
        layer = grown(node, activation, scope) or _first(_LAYERS, node, scope)
        if layer:
            scope.layers[node.outputs[0]] = layer
        if node.op not in RESHAPES:
            candidates = layer, activation, _first(_OTHERS, node, scope)
            found[node] = [composite for composite in candidates if composite]
    return found


_LAYERS = (dense, convolution, channel_scale)
_OTHERS = (attention, gated_attention, wrapped_gather, embedded_steps)


def _first(fusions: Iterable[Fusion[Scope, Any]], node: Node, scope: Scope) -> Any:
    return next(filter(None, (fuse(node, scope) for fuse in fusions)), None)
