"""Proves that a signature's rows do not affect each other, by following the batch axis."""

from collections.abc import Sequence

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Mixed, Rows
from engine.ir import dims
from engine.ir.graph import Graph, make_input
from engine.ir.op import Effect
from engine.rewrite.builder import Environment
from engine.rewrite.simplify.specialise import specialise


def why_unbatchable(graph: Graph, outputs: Sequence[str], environment: Environment) -> str | None:
    """None if, for inputs of equal trailing shapes, joined calls give each its own answer."""
    if graph.effect & (Effect.READS | Effect.WRITES):
        return "it uses state that requests change"
    if not graph.inputs:
        return "it has no inputs"
    batch, inputs = dims.unknown(), []
    for tensor in graph.inputs:
        if not tensor.shape or isinstance(tensor.shape[0], int):
            return f"input {tensor.node.name!r} declares no batch axis"
        inputs.append(make_input(tensor.node.name, tensor.dtype, (batch, *tensor.shape[1:])))
    graph = specialise(graph, inputs, environment)
    analysis = RowAnalysis(batch)
    states = analysis.follow(graph, [Rows(0)] * len(inputs))
    if analysis.objection:
        return analysis.objection
    for alias, tensor, state in zip(outputs, graph.outputs, states, strict=True):
        if isinstance(state, Mixed):
            return state.reason
        if state != Rows(0) or tensor.shape is None or tensor.shape[0] != batch:
            lack = "does not depend on the rows" if state is SHARED else "is not one row per row"
            return f"output {alias!r} {lack}"
    return None


def may_have_row_outputs(graph: Graph) -> bool:
    """False if an output's first size is fixed, and could match a batch's only by chance."""
    return all(
        tensor.shape is None or (tensor.shape and not isinstance(tensor.shape[0], int))
        for tensor in graph.outputs
    )
