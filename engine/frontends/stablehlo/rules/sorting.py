"""Sorting, and picking the largest."""

from collections.abc import Sequence

from engine.frontends.stablehlo.lowering import Lowering, lowers
from engine.frontends.stablehlo.module import Operation, Region, Result, Unsupported
from engine.frontends.stablehlo.rules.elementwise import total_order
from engine.frontends.stablehlo.scope import INT32
from engine.frontends.stablehlo.values import Value
from engine.ir import facts
from engine.ir.dims import Dim
from engine.ir.graph import Tensor

_UNUSUAL = "a sort that does not compare by keys"


def _ranked_last(value: Value, axis: int) -> list[int]:
    return [*(each for each in range(value.rank) if each != axis), axis]


def _picked(g: Lowering, value: Value, places: Tensor, order: list[int], count: Dim) -> Value:
    last = value.rank - 1
    made = g.call("Gather", g.dense(value, order), places, g.constant(last), batch_dims=last)
    return g.value(made, order, facts.replaced(value.shape, order[-1], count))


def top_k(g: Lowering, value: Value, count: Dim) -> list[Value]:
    order = list(range(value.rank))
    keys = total_order(g, g.dense(value))
    attrs = {"index_type": INT32}
    _, places = g.add("TopK", [keys, g.size(count)], attrs, [keys.dtype, INT32])
    largest = _picked(g, value, places, order, count)
    return [largest, g.value(places, order, largest.shape)]


@lowers("sort")
def sort(g: Lowering, op: Operation, *values: Value) -> list[Value]:
    return sorted_by(g, op.regions[0], values, op.attrs["dimension"])


def sorted_by(g: Lowering, region: Region, values: Sequence[Value], axis: int) -> list[Value]:
    """Always stable. Given all elements on both sides, the comparison yields their keys."""
    order = _ranked_last(values[0], facts.axis_index(axis, values[0].rank))
    g.apply(region, [value for value in values for _ in range(2)])
    keys = []
    for test, is_descending in _comparisons(region, region.returned[0]):
        left, right = (g.dense(_whole(g, side, values[0]), order) for side in test.operands)
        if left is not right:
            raise Unsupported(_UNUSUAL)
        if left.dtype.kind == "f" and test.attrs["compare_type"] != "TOTALORDER":
            left = g.call("Select", g.call("Equal", left, 0), 0, left)
        keys.append((total_order(g, left), is_descending))
    tensors, descending = zip(*keys, strict=True)
    places = g.call("SortOrder", *tensors, dtype=INT32, descending=descending)
    return [_picked(g, value, places, order, value.shape[order[-1]]) for value in values]


def _whole(g: Lowering, result: Result, like: Value) -> Value:
    value = g.values[result]
    return value.moved(range(value.rank), like.shape)


def _comparisons(region: Region, verdict: Result) -> list[tuple[Operation, bool]]:
    """Reads `a1 < b1 or (a1 == b1 and a2 < b2)`, and so on. True marks a key that descends."""
    op = verdict.op
    if op and op.name == "compare" and op.attrs["comparison_direction"] in ("LT", "GT"):
        sides = [_sides(region, operand) for operand in op.operands]
        if sides in ([{0}, {1}], [{1}, {0}]):
            return [(op, (op.attrs["comparison_direction"] == "GT") ^ (sides[0] == {1}))]
    if op and op.name == "or" and (rest := op.operands[1].op) and rest.name == "and":
        ((first, is_descending),), tie = _comparisons(region, op.operands[0]), rest.operands[0].op
        is_tie = tie and tie.name == "compare" and tie.attrs["comparison_direction"] == "EQ"
        if tie and is_tie and list(tie.operands) == list(first.operands):
            return [(first, is_descending), *_comparisons(region, rest.operands[1])]
    raise Unsupported(_UNUSUAL)


def _sides(region: Region, result: Result) -> set[int]:
    """Which of the two elements under comparison it is computed from."""
    sides = {parameter: {place % 2} for place, parameter in enumerate(region.parameters)}
    for op in region.ops:
        found = set().union(*(sides.get(operand, ()) for operand in op.operands))
        sides.update(dict.fromkeys(op.results, found))
    return sides.get(result, set())
