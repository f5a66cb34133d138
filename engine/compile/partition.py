"""Splits a graph into host nodes and as few regions as a back end can take."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from engine.ir.graph import Graph, Node
from engine.ir.op import Effect


def partition(graph: Graph, claims: Callable[[Node], bool]) -> list[Node | Graph]:
    """Stages alternate between the host (even) and a region (odd).

    Each node first gets the earliest stage that it can have, which gives the fewest regions.
    Claimed nodes then move to the latest, so that shape arithmetic joins the work it is for,
    and less crosses between stages.
    """
    stage: dict[Node, int] = {}
    last_effect = 0
    for node in graph.nodes:
        earliest = max((stage.get(tensor.node, 0) for tensor in node.inputs), default=0)
        if node.effect is not Effect.NONE:
            last_effect = stage[node] = max(last_effect, earliest + earliest % 2)
        elif claims(node):
            stage[node] = earliest | 1
        else:
            stage[node] = earliest + earliest % 2

    first_use: dict[Node, int] = {}
    used_stages = set(stage.values())
    for node in reversed(graph.nodes):
        if stage[node] % 2 and node in first_use:
            latest = first_use[node] - 1 + first_use[node] % 2
            stage[node] = latest if latest in used_stages else stage[node]
        for tensor in node.inputs:
            first_use[tensor.node] = min(stage[node], first_use.get(tensor.node, stage[node]))

    members = defaultdict(list)
    for node in graph.nodes:
        members[stage[node]].append(node)
    stages = [members[number] for number in sorted(members)]
    parts: list[Node | Graph] = []
    for part in cut(graph, stages):
        parts += [part] if stage[part.nodes[0]] % 2 else part.nodes
    return parts


def cut(graph: Graph, groups: Sequence[Sequence[Node]]) -> list[Graph]:
    """A graph for each group of nodes, whose inputs and outputs are what crosses its border."""
    group_of = {node: number for number, nodes in enumerate(groups) for node in nodes}
    crossing = set(graph.outputs)
    crossing.update(
        t for n in graph.nodes for t in n.inputs if group_of.get(t.node) != group_of.get(n)
    )
    parts = []
    for number, nodes in enumerate(groups):
        used = dict.fromkeys(tensor for node in nodes for tensor in node.inputs)
        inputs = [t for t in used if not t.is_constant and group_of.get(t.node) != number]
        parts.append(Graph(inputs, nodes, [t for n in nodes for t in n.outputs if t in crossing]))
    return parts
