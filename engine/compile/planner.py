"""Compiles a graph to a plan on a chain of back ends."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any, cast

from engine.backends.base import Backend
from engine.compile.partition import cut, partition
from engine.ir.explanation import note
from engine.ir.graph import Graph, Node
from engine.ir.op import Effect, Runner
from engine.ops.binding import bind
from engine.ops.context import Context
from engine.runtime.plan import REFERENCE, Plan, Step


def make_plan(graph: Graph, backends: Sequence[Backend], context: Context) -> Plan:
    """The first back end takes what it can, the others back it up, and the host runs the rest."""
    return Plan(graph.inputs, _steps(graph, backends, context), graph.outputs)


def lazy_plan(graph: Graph, backends: Sequence[Backend], context: Context) -> Runner:
    """A plan that costs nothing until it is first called."""
    plan = cache(lambda: make_plan(graph, backends, context))

    def run(*inputs: Any) -> Sequence[Any]:
        return plan()(*inputs)

    return run


def _steps(graph: Graph, backends: Sequence[Backend], context: Context) -> list[Step]:
    if not backends:
        return [_host_step(node, backends, context) for node in graph.nodes]
    backend, *others = backends
    steps = []
    parts = _parts(graph, backend)
    stretches = _unclaimed_stretches(graph, parts) if others else {}
    passed_on = {node for stretch in stretches.values() for node in stretch.nodes}
    for part in parts:
        if isinstance(part, Node):
            if part in stretches:
                steps += _steps(stretches[part], others, context)
            elif part not in passed_on:
                steps.append(_host_step(part, backends, context))
        elif run := backend.compile(part, lazy_plan(part, others, context)):
            steps.append(Step(run, part.inputs, part.outputs, backend.name, part.nodes))
        else:
            steps += _steps(part, others, context)
    return steps


def _parts(graph: Graph, backend: Backend) -> list[Node | Graph]:
    claimed = set()
    for node in graph.nodes:
        if node.effect is not Effect.NONE:
            note(backend.name, node, "it checks, draws random numbers or touches state")
        elif backend.claims(node):
            claimed.add(node)
    while True:
        parts = partition(graph, claimed.__contains__)
        declined = [n for part in parts if isinstance(part, Graph) for n in backend.declines(part)]
        if not declined:
            return parts
        claimed.difference_update(declined)


def _unclaimed_stretches(graph: Graph, parts: Sequence[Node | Graph]) -> dict[Node, Graph]:
    """By their first nodes. Control flow is left out: its bodies go to the whole chain."""
    runs = groupby(parts, lambda part: isinstance(part, Node) and not part.subgraphs())
    groups = [cast(list[Node], list(nodes)) for is_plain, nodes in runs if is_plain]
    return {stretch.nodes[0]: stretch for stretch in cut(graph, groups)}


def _host_step(node: Node, backends: Sequence[Backend], context: Context) -> Step:
    subplans = []

    def compiled(subgraph: Graph) -> Plan:
        subplans.append(make_plan(subgraph, backends, context))
        return subplans[-1]

    run = bind(node.copy(node.inputs, node.map_subgraphs(compiled)), context)
    return Step(run, node.inputs, node.outputs, REFERENCE, [node], subplans)
