"""Proves that a signature's rows do not affect each other, by following the batch axis."""

import importlib
import pkgutil
from collections.abc import Sequence

from engine.graph import dims
from engine.graph.build import Environment
from engine.graph.ir import Graph, make_input
from engine.graph.passes.simplify import specialise
from engine.graph.rows.flow import SHARED, Flow, Mixed, Rows
from engine.ops.registry import Effect

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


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
    flow = Flow(batch)
    states = flow.follow(graph, [Rows(0)] * len(inputs))
    if flow.objection:
        return flow.objection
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
