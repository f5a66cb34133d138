"""Compiles a graph to a plan on a chain of back ends."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from engine.backends.base import Backend
from engine.backends.partition import partition
from engine.backends.plan import HOST, Plan, Step
from engine.graph.ir import Graph, Node
from engine.ops.context import Context
from engine.ops.registry import Runner, bind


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
    for part in partition(graph, backend.claims):
        if isinstance(part, Node):
            steps.append(_host_step(part, backends, context))
        elif run := backend.compile(part, lazy_plan(part, others, context)):
            steps.append(Step(run, part.inputs, part.outputs, backend.name, part.nodes))
        else:
            steps += _steps(part, others, context)
    return steps


def _host_step(node: Node, backends: Sequence[Backend], context: Context) -> Step:
    subplans = []

    def compiled(subgraph: Graph) -> Plan:
        subplans.append(make_plan(subgraph, backends, context))
        return subplans[-1]

    run = bind(node.op, node.name, node.map_subgraphs(compiled), node.dtypes, context)
    return Step(run, node.inputs, node.outputs, HOST, [node], subplans)
