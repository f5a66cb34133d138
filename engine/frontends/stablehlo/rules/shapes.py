"""Ops that make values, or move their elements without computing any."""

from collections.abc import Sequence

import numpy as np

from engine.frontends.stablehlo.lowering import Lowering, held_as, lowers
from engine.frontends.stablehlo.module import Operation
from engine.frontends.stablehlo.rules.elementwise import converted
from engine.frontends.stablehlo.values import Value
from engine.ir import dims
from engine.ir.dims import Dim


def _result_shape(g: Lowering, op: Operation, given: Sequence[Value]) -> list[Dim]:
    """The dynamic form of an op has it as its last operand."""
    sizes: Sequence[Dim | None] = g.sizes(given[0]) if given else op.type.shape or ()
    declared = op.type.shape or (None,) * len(sizes)
    shape = [size if fixed is None else fixed for size, fixed in zip(sizes, declared, strict=True)]
    if any(size is None or (isinstance(size, int) and size < 0) for size in shape):
        raise ValueError(f"a size of {op.name}'s result is negative or not given")
    return [size for size in shape if size is not None]


@lowers("constant")
def constant(g: Lowering, op: Operation) -> Value:
    array = op.attrs["value"]
    dtype = held_as(array.dtype)
    if not array.size or not any(array.strides):
        return g.filled(array.flat[0] if array.size else 0, dtype, array.shape)
    return Value.of(g.constant(array, dtype))


@lowers("iota", "dynamic_iota")
def iota(g: Lowering, op: Operation, *given: Value) -> Value:
    steps = g.iota(tuple(_result_shape(g, op, given)), op.attrs["iota_dimension"])
    return converted(g, steps, op.type.dtype)


@lowers("get_dimension_size")
def dimension_size(g: Lowering, op: Operation, value: Value) -> Value:
    return Value.of(g.size(value.shape[op.attrs["dimension"]]))


@lowers("broadcast_in_dim", "dynamic_broadcast_in_dim")
def broadcast_in_dim(g: Lowering, op: Operation, value: Value, *given: Value) -> Value:
    places, shape = op.ints("broadcast_dimensions"), _result_shape(g, op, given)
    moved = value.moved(places, shape)
    if any(_may_stretch(value.shape[axis], shape[places[axis]]) for axis in value.stored_axes):
        axes = range(len(shape))
        return g.value(
            g.call("BroadcastTo", g.arranged(moved, axes), g.extents(shape)), axes, shape
        )
    return moved


def _may_stretch(size: Dim, wanted: Dim) -> bool:
    """Sizes that are computed from the same ones differ only in how their formulas are written."""
    return size != wanted and not dims.roots(size) & dims.roots(wanted)


@lowers("broadcast")
def broadcast(_: Lowering, op: Operation, value: Value) -> Value:
    added = op.ints("broadcast_sizes")
    return value.moved(range(len(added), len(added) + value.rank), [*added, *value.shape])


@lowers("reshape", "dynamic_reshape")
def reshape(g: Lowering, op: Operation, value: Value, *given: Value) -> Value:
    return g.reshaped(value, _result_shape(g, op, given))


@lowers("transpose")
def transpose(_: Lowering, op: Operation, value: Value) -> Value:
    order = op.ints("permutation")
    return value.moved(np.argsort(order).tolist(), [value.shape[axis] for axis in order])


@lowers("reverse")
def reverse(g: Lowering, op: Operation, value: Value) -> Value:
    return g.reversed(value, op.ints("dimensions"))


@lowers("concatenate")
def concatenate(g: Lowering, op: Operation, *values: Value) -> Value:
    axis = op.attrs["dimension"]
    joined = g.joined(values, axis)
    if axis == joined.rank - 1 and all(value.shape[axis] == 1 for value in values):
        g.columns[joined] = values
    return joined


@lowers("pad", "dynamic_pad")
def pad(g: Lowering, op: Operation, value: Value, fill: Value, *given: Value) -> Value:
    names = "edge_padding_low", "edge_padding_high", "interior_padding"
    lists: list[Sequence[Dim]] = [*map(g.sizes, given)] or [*map(op.ints, names)]
    low, high, gaps = lists
    return g.padded(value, fill, list(zip(low, high, strict=True)), gaps)


@lowers("tuple")
def make_tuple(_g: Lowering, _op: Operation, *values: Value) -> tuple[Value, ...]:
    return values


@lowers("get_tuple_element")
def tuple_element(_: Lowering, op: Operation, values: tuple[Value, ...]) -> Value:
    return values[op.attrs["index"]]


# One device holds every shard, and is the only replica.
@lowers(
    "all_reduce",
    "builtin.unrealized_conversion_cast",
    "optimization_barrier",
    "sdy.reshard",
    "sdy.sharding_constraint",
)
def unchanged(_g: Lowering, _op: Operation, *values: Value) -> list[Value]:
    return list(values)


@lowers("partition_id", "replica_id")
def first_device(g: Lowering, op: Operation) -> Value:
    return g.filled(0, op.type.dtype)


@lowers("after_all", "create_token")
def token(g: Lowering, *_: object) -> Value:
    return g.token()
