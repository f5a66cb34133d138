"""Gather and scatter."""

from collections.abc import Sequence

import numpy as np

from engine.frontends.stablehlo.loops import repeat
from engine.frontends.stablehlo.lowering import Lowering, lowers
from engine.frontends.stablehlo.module import Operation, Region
from engine.frontends.stablehlo.pairing import Pairing, with_counters_paired
from engine.frontends.stablehlo.rules.elementwise import narrowed
from engine.frontends.stablehlo.rules.reductions import combination
from engine.frontends.stablehlo.rules.slicing import clamped_index
from engine.frontends.stablehlo.scope import INT32
from engine.frontends.stablehlo.values import Value
from engine.ir import dims
from engine.ir.dims import Dim
from engine.ir.graph import Tensor
from engine.ops.xla.scatter import COMBINATIONS, ScatterAxes


def _vectors_last(indices: Value, axis: int) -> Value:
    """With each index as a vector along the last axis."""
    if axis == indices.rank:
        return indices.moved(range(axis), (*indices.shape, 1))
    order = [*(a for a in range(indices.rank) if a != axis), axis]
    return indices.moved(np.argsort(order).tolist(), [indices.shape[a] for a in order])


def _pairing(op: Operation, indices: Value, *names: str) -> Pairing:
    vectors = op.attrs["index_vector_dim"]
    indexed, paired, partners = (tuple(op.ints(name)) for name in names)
    partners = tuple(axis - (axis > vectors) for axis in partners)
    return Pairing(_vectors_last(indices, vectors), indexed, paired, partners)


@lowers("gather", "dynamic_gather")
def gather(g: Lowering, op: Operation, table: Value, indices: Value, *given: Value) -> Value:
    sizes: list[Dim] = g.sizes(given[0]) if given else [*op.ints("slice_sizes")]
    names = "start_index_map", "operand_batching_dims", "start_indices_batching_dims"
    collapsed, offsets = op.ints("collapsed_slice_dims"), op.ints("offset_dims")
    pairing = with_counters_paired(g, _pairing(op, indices, *names), table, collapsed)
    indices, paired = pairing.indices, list(pairing.paired)
    gone = {*collapsed, *paired}
    # Where the axes of the indices, and those of the table, go in the result.
    picks = [axis for axis in range(indices.rank - 1 + len(offsets)) if axis not in offsets]
    places = dict(zip((a for a in range(table.rank) if a not in gone), offsets, strict=True))
    found = dict(zip(picks, indices.shape, strict=False)) | {p: sizes[a] for a, p in places.items()}
    shape = tuple(found[axis] for axis in range(len(found)))
    partners = [picks[axis] for axis in pairing.partners]
    places |= dict(zip(paired, partners, strict=True))

    positions = {}
    for component, axis in enumerate(pairing.indexed):
        if (room := dims.subtract(table.shape[axis], sizes[axis])) != 0:
            start = g.cut(indices, indices.rank - 1, component, 1).without([indices.rank - 1])
            position = clamped_index(g, start, room).moved(picks, shape)
            if sizes[axis] != 1:
                position = g.pointwise("Add", position, g.iota(shape, places[axis]))
            positions[axis] = position
    kept = [table.shape[a] if a in positions or a in paired else n for a, n in enumerate(sizes)]
    table = g.sliced(table, [0] * table.rank, kept)
    if not positions:
        return table.moved(places, shape)

    indexed = sorted(positions)
    flat = positions[indexed[0]]
    for axis in indexed[1:]:
        scaled = g.pointwise("Mul", flat, Value.of(g.size(table.shape[axis])))
        flat = g.pointwise("Add", scaled, positions[axis])
    others = [axis for axis in range(table.rank) if axis not in (*indexed, *paired)]
    before = paired or [axis for axis in others if axis < indexed[0]]
    after = [axis for axis in others if axis not in before]
    rows = g.dense(table, [*before, *indexed, *after])
    if len(indexed) > 1:
        groups = [*([axis] for axis in before), indexed, *([axis] for axis in after)]
        merged = [dims.product(table.shape[axis] for axis in group) for group in groups]
        rows = g.call("Reshape", rows, g.extents(merged))
    needed = {*flat.stored_axes, *(axis for axis in picks if shape[axis] == 1)}
    chosen = sorted(needed - set(partners))
    numbers = g.dense(flat, partners + chosen)
    made = g.call("Gather", rows, numbers, g.constant(len(before)), batch_dims=len(paired))
    return g.value(made, [*map(places.get, before), *chosen, *map(places.get, after)], shape)


@lowers("scatter")
def scatter(g: Lowering, op: Operation, *operands: Value) -> Value | list[Value]:
    (region,), count = op.regions, len(op.results)
    replaces = count == 1 and region.returned[0] is region.parameters[1]
    kind = "replace" if replaces else combination(region)
    target, indices, updates = operands[0], operands[count], operands[-1]
    names = "scatter_dims_to_operand_dims", "input_batching_dims", "scatter_indices_batching_dims"
    inserted = op.ints("inserted_window_dims")
    indices, indexed, paired, partners = with_counters_paired(
        g, _pairing(op, indices, *names), target, inserted
    )
    unpaired = tuple(axis for axis in inserted if axis not in paired)
    axes = ScatterAxes(tuple(op.ints("update_window_dims")), unpaired, indexed, paired, partners)
    if kind != "replace" and kind not in COMBINATIONS:
        rounds = g.call(
            "ScatterRounds", *map(g.dense, (target, indices, updates)), dtype=INT32, axes=axes
        )
        return _in_rounds(g, region, Value.of(rounds), operands[:count], operands[count + 1 :])
    if kind == "add" and _adds_rows(axes, target, updates) and target.tensor.dtype.kind == "f":
        ids = indices.without([indices.rank - 1])
        return narrowed(g, op, g.pointwise("Add", target, _segment_sums(g, target, ids, updates)))
    made = g.call("Scatter", *map(g.dense, (target, indices, updates)), axes=axes, kind=kind)
    return narrowed(g, op, g.value(made, range(target.rank), target.shape))


def _in_rounds(
    g: Lowering, region: Region, rounds: Value, targets: Sequence[Value], updates: Sequence[Value]
) -> list[Value]:
    """For any other function. Each round applies it to the cells that still have an update."""
    flat = [g.dense(g.reshaped(each, [dims.product(each.shape)])) for each in updates]

    def step(body: Lowering, number: Dim, state: list[Value]) -> list[Value]:
        sources, zero = body.cut(rounds, 0, number, 1).without([0]), body.filled(0, INT32)
        picks = body.dense(body.pointwise("Maximum", sources, zero))
        arrived = (body.call("Gather", each, picks, body.constant(0)) for each in flat)
        given = [body.value(each, range(sources.rank), sources.shape) for each in arrived]
        is_reached = body.pointwise("GreaterEqual", sources, zero)
        pairs = zip(body.apply(region, [*state, *given]), state, strict=True)
        return [body.pointwise("Select", is_reached, new, old) for new, old in pairs]

    return repeat(g, rounds.shape[0], targets, step)


def _adds_rows(axes: ScatterAxes, target: Value, updates: Value) -> bool:
    first = updates.rank - len(axes.window)
    is_plain = axes == ScatterAxes(tuple(range(first, updates.rank)), (0,), (0,), (), ())
    return is_plain and updates.shape[first:] == target.shape[1:]


def _segment_sums(g: Lowering, target: Value, ids: Value, updates: Value) -> Value:
    """The core op drops negative ids, and XLA those past the end too."""

    def dropping(given: Tensor, inside: Tensor) -> Tensor:
        return g.call("Select", g.call("Equal", given, g.cast(inside, given.dtype)), inside, -1)

    count = target.shape[0]
    segments = g.pointwise(dropping, ids, clamped_index(g, ids, dims.subtract(count, 1)))
    made = g.call("UnsortedSegmentSum", g.dense(updates), g.dense(segments), g.size(count))
    return g.value(made, range(target.rank), target.shape)
