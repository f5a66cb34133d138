"""Drops the outputs of branches and the variables of loops that nothing uses.

Functions that were traced for training keep every intermediate value for their gradients.
The result has no facts about its tensors until it is specialised.
"""

from collections.abc import Collection, Sequence

from engine.ir.graph import Graph, Node, Tensor
from engine.ir.loops import Loop


def drop_unused(graph: Graph) -> Graph:
    used, narrowed = set(graph.outputs), {}
    nodes = []
    for node in reversed(graph.nodes):
        if node.must_run or not used.isdisjoint(node.outputs):
            if node.op in ("If", "Case", "While", "For"):
                wanted = [tensor.index for tensor in node.outputs if tensor in used]
                narrow = _narrow_loop if node.op in ("While", "For") else _narrow_branches
                narrowed[node] = narrow(node, wanted)
            nodes.append(node)
            used.update(narrowed[node][0].inputs if node in narrowed else node.inputs)
    if not narrowed:
        return graph
    moved: dict[Tensor, Tensor] = {}
    result = []
    for old in reversed(nodes):
        model, kept = narrowed.get(old, (old, range(len(old.outputs))))
        inputs = [moved.get(tensor, tensor) for tensor in model.inputs]
        result.append(model.copy(inputs))
        moved.update(zip((old.outputs[i] for i in kept), result[-1].outputs, strict=True))
    return Graph(graph.inputs, result, [moved.get(tensor, tensor) for tensor in graph.outputs])


def _giving(graph: Graph, positions: Sequence[int]) -> Graph:
    outputs = [graph.outputs[position] for position in positions]
    return drop_unused(Graph(graph.inputs, graph.nodes, outputs).pruned())


def _taking(graph: Graph, positions: Collection[int], leading: int = 0) -> Graph:
    inputs = [t for i, t in enumerate(graph.inputs, -leading) if i < 0 or i in positions]
    return Graph(inputs, graph.nodes, graph.outputs)


def _read_by(graph: Graph, leading: int = 0) -> set[int]:
    uses = graph.uses()
    return {i for i, tensor in enumerate(graph.inputs[leading:]) if tensor in uses}


def _narrow_branches(node: Node, wanted: list[int]) -> tuple[Node, list[int]]:
    branches = {branch: _giving(branch, wanted) for branch in node.subgraphs()}
    read = sorted(set().union(*map(_read_by, branches.values())))
    passed, dtypes = [node.inputs[1 + i] for i in read], tuple(node.dtypes[i] for i in wanted)
    attrs = node.map_subgraphs(lambda branch: _taking(branches[branch], read))
    attrs |= {"Tin": tuple(tensor.dtype for tensor in passed), "Tout": dtypes}
    return node.copy([node.inputs[0], *passed], attrs, dtypes), wanted


def _narrow_loop(node: Node, wanted: list[int]) -> tuple[Node, list[int]]:
    loop, cond = Loop(node), node.attrs.get("cond")
    leading = int(loop.index is not None)
    kept = sorted({*wanted, *(_read_by(cond) if cond else ())})
    while not (read := _read_by(body := _giving(loop.body, kept), leading)) <= {*kept}:
        kept = sorted(read.union(kept))
    dtypes = tuple(node.dtypes[i] for i in kept)
    attrs = {**node.attrs, "body": _taking(body, kept, leading), "T": dtypes}
    attrs |= {"cond": _taking(cond, kept)} if cond else {}
    inputs = [*loop.bounds, *(loop.variables[i].initial for i in kept)]
    return node.copy(inputs, attrs, dtypes), kept
