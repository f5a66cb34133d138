"""The rewrites, in the order in which they run."""

from collections.abc import Sequence

from engine.graph.build import Environment, Rule, rewrite
from engine.graph.ir import Graph, Tensor
from engine.graph.passes.simplify import specialise

_PASSES: Sequence[Rule] = ()


def optimise(graph: Graph, inputs: Sequence[Tensor], environment: Environment) -> Graph:
    """The same computation, for inputs of which no more than `inputs` state is known."""
    graph = specialise(graph, inputs, environment)
    for rule in _PASSES:
        graph = rewrite(graph, rule, environment)
    return graph
