"""Refuses a model that no converter would write, and finds what a sound one does to state."""

import math
from graphlib import CycleError, TopologicalSorter

from engine.dtypes import STRING
from engine.frontends.tflite.model import ABSENT, Damaged, LiteModel, Subgraph, TensorInfo

RANDOM_OPS = frozenset({"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"})
_MAX_DEPTH = 64


def check_model(model: LiteModel) -> None:
    """Raises Damaged."""
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors:
            _check_data(tensor)
        _check_order(subgraph)
    if max(nesting(model).values()) > _MAX_DEPTH:
        raise Damaged(f"its subgraphs are nested more than {_MAX_DEPTH} deep")


def _check_data(tensor: TensorInfo) -> None:
    if not tensor.data or tensor.is_sparse or tensor.dtype is None:
        return
    if tensor.dtype == STRING:
        tensor.string_bounds()
    elif len(tensor.data) < (needed := math.prod(tensor.shape) * tensor.dtype.itemsize):
        raise Damaged(f"tensor {tensor.name!r} needs {needed} bytes, but has {len(tensor.data)}")


def _check_order(subgraph: Subgraph) -> None:
    """A tensor that is read before it is written would hold an earlier call's values."""
    tensors = subgraph.tensors
    written = {*subgraph.inputs, *(index for index, tensor in enumerate(tensors) if tensor.data)}
    pending = {index for operator in subgraph.operators for index in operator.outputs} - written
    for operator in subgraph.operators:
        for index in operator.inputs:
            if index != ABSENT and index in pending and not tensors[index].is_variable:
                place = subgraph.place(operator)
                raise Damaged(f"{place} reads {tensors[index].name!r} before it is computed")
        for index in operator.outputs:
            if index in written:
                raise Damaged(f"{subgraph.place(operator)} overwrites {tensors[index].name!r}")
            written.add(index)
            pending.remove(index)
    for index in subgraph.outputs:
        if not (index in written or tensors[index].is_constant or tensors[index].is_variable):
            raise Damaged(f"nothing computes its output {tensors[index].name!r}")


def nesting(model: LiteModel) -> dict[int, int]:
    """For each subgraph, the length of the longest chain of calls from it. Callees come first."""
    callees = {
        number: {callee for operator in subgraph.operators for callee in operator.calls}
        for number, subgraph in enumerate(model.subgraphs)
    }
    depths: dict[int, int] = {}
    try:
        for number in TopologicalSorter(callees).static_order():
            depths[number] = max((depths[callee] + 1 for callee in callees[number]), default=0)
    except CycleError as error:
        raise Damaged("a subgraph calls itself") from error
    return depths


def writes_state(model: LiteModel, start: int) -> bool:
    """Whether a call leaves something for the next. A fused layer's state is cleared instead."""
    for subgraph, operator in model.reached(start, initialisers=False):
        is_fixed = all(subgraph.tensors[index].is_constant for index in operator.inputs[1:])
        if operator.op == "ASSIGN_VARIABLE" or (operator.op == "HASHTABLE_IMPORT" and not is_fixed):
            return True
    return False


def stateful_layers(model: LiteModel, start: int) -> frozenset[int]:
    """The subgraphs within a call in which a fused recurrent layer keeps its state."""
    numbers = {start, *(callee for _, each in model.reached(start) for callee in each.calls)}
    return frozenset(n for n in numbers if any(t.is_variable for t in model.subgraphs[n].tensors))


def is_seeded(model: LiteModel, start: int) -> bool:
    return any(
        operator.op in RANDOM_OPS and any(operator.options.values())
        for _, operator in model.reached(start)
    )
