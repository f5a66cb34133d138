"""Tells whether the flow that TF1's tensor arrays pass along is a true record of their writes.

An array changes in place, so a graph may write to it and go on with an older flow. The Python
API's loops never do, and only then can shapes and rows be followed along the flow.
"""

from engine.ir.graph import Graph, Tensor

_WRITES = ("TensorArrayWriteV3", "TensorArrayScatterV3", "TensorArraySplitV3")


class _Stale(Exception):
    pass


def mark_followed_flows(graph: Graph) -> None:
    """Set `_follows_flow` on the arrays of a graph that is being imported, if it holds of all."""
    if arrays := [node for node in graph.walk() if node.op == "TensorArrayV3"]:
        try:
            _superseded(graph)
        except _Stale:
            return
        for node in arrays:
            node.attrs = {**node.attrs, "_follows_flow": True}


def _superseded(graph: Graph) -> set[Tensor]:
    """The flows that a write has replaced by the end of the graph."""
    spent: set[Tensor] = set()
    for node in graph.nodes:
        if not spent.isdisjoint(node.inputs):
            raise _Stale
        if node.op in _WRITES:
            spent.add(node.inputs[-1])
        for inner in node.subgraphs():
            within = _superseded(inner)
            for outer, parameter in zip(node.inputs[::-1], inner.inputs[::-1], strict=False):
                if parameter in within:
                    spent.add(outer)
    if not spent.isdisjoint(graph.outputs):
        raise _Stale
    return spent
