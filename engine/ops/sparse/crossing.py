"""Feature crosses: for each row, every way to pick one value from each column."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SHARED, SIZES, Coordinates, Splits, State, expect, extent
from engine.dtypes import STRING, Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import in_step, only, require
from engine.ir.dims import Measure, Shape
from engine.ir.facts import shape, shape_of_rank, sizes
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import check_rank, int_scalar
from engine.ops.registry import op
from engine.ops.row_lengths import row_indices, row_splits
from engine.ops.rules.shapes import sparse_shapes
from engine.ops.rules.sparse import sparse_states
from engine.ops.rules.views import inputs_named, positions, row_count
from engine.ops.text.hashing import MURMUR_MULTIPLIER, fingerprints, keyed_hashes
from engine.ops.text.tensors import (
    check_text_size,
    each,
    shaped,
    split_lengths,
    string_scalar,
    total_length,
)

_SEPARATOR = b"_X_"
# As arrays, which NumPy need not convert in each call.
_MULTIPLIER, _SHIFT = np.array(MURMUR_MULTIPLIER, np.uint64), np.array(47, np.uint64)


class _Column(NamedTuple):
    values: Array
    lengths: Array


def _sparse_column(indices: Array, values: Array, shape: Array) -> _Column:
    if values.ndim != 1 or indices.shape != (len(values), 2) or shape.shape != (2,):
        raise InvalidInput(
            f"A sparse column must be a matrix, but its indices, values and shape have shapes "
            f"{indices.shape}, {values.shape} and {shape.shape}."
        )
    if shape.item(0) == 1 and not np.count_nonzero(indices[:, 0]):
        return _Column(values, np.array([len(values)]))
    (batch,), rows = check_allocation(shape[:1], np.int64), indices[:, 0]
    # TensorFlow reads no further than the first index that is out of order or out of range.
    stray = (rows < 0) | (rows >= batch)
    stray[1:] |= rows[1:] < rows[:-1]
    end = stray.argmax() if stray.any() else len(rows)
    return _Column(values[:end], np.bincount(rows[:end], minlength=batch))


def _dense_column(matrix: Array) -> _Column:
    check_rank(matrix, 2, "A dense column")
    return _Column(matrix.ravel(), np.full(len(matrix), matrix.shape[1]))


def _ragged_column(values: Array, splits: Array) -> _Column:
    check_rank(values, 1, "A ragged column's values")
    return _Column(values, split_lengths(splits, len(values)))


def _columns(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array]
) -> list[_Column]:
    return [*map(_sparse_column, indices, values, shapes), *map(_dense_column, dense)]


def _picks(columns: list[_Column], convert: Callable[[Array], Array]) -> tuple[list[Array], Array]:
    """Each column's converted value in every cross, and the number of crosses in each row."""
    batches = {len(column.lengths) for column in columns}
    if len(batches) != 1:
        raise InvalidInput(f"The columns must have one batch size, but have {sorted(batches)}.")
    converted = [convert(column.values) for column in columns]
    lengths = np.array([column.lengths for column in columns])
    if (lengths == 1).all():
        return converted, lengths[0]
    products = lengths.prod(axis=0, dtype=np.float64)  # integers could wrap round
    check_allocation((int(min(products.sum(), 2.0**63)), len(columns) + 2), np.int64)
    counts = products.astype(np.int64)
    rows, number = row_indices(counts)[0].T
    picks = []
    for values, length in zip(converted[::-1], lengths[::-1], strict=True):
        number, within = np.divmod(number, length[rows])  # the last column changes fastest
        picks.append(values[row_splits(length)[rows] + within])
    return picks[::-1], counts


def _as_text(values: Array) -> Array:
    return values if values.dtype == STRING else each(b"%d".__mod__, values)


def _as_hash(values: Array) -> Array:
    return fingerprints(values) if values.dtype == STRING else values.astype(np.uint64)


def _joined(columns: list[_Column], separator: bytes) -> tuple[Array, Array]:
    picks, counts = _picks(columns, _as_text)
    check_text_size(sum(total_length(pick) + len(separator) * len(pick) for pick in picks))
    crosses = zip(*(pick.tolist() for pick in picks), strict=True)
    return shaped(map(separator.join, crosses), picks[0].shape), counts


def _buckets(state: Array, hashes: Iterable[Array], count: int) -> Array:
    def mixed(value: Array) -> Array:
        return value ^ (value >> _SHIFT)

    for value in hashes:
        state = state ^ _MULTIPLIER ^ (mixed(value * _MULTIPLIER) * _MULTIPLIER)
        state = mixed(mixed(state * _MULTIPLIER) * _MULTIPLIER)
    return state % (count if count > 0 else np.iinfo(np.int64).max)


def _cross(columns: list[_Column], hashed: bool, buckets: int, key: int) -> tuple[Array, Array]:
    if not hashed:
        return _joined(columns, _SEPARATOR)
    picks, counts = _picks(columns, _as_hash)
    return _buckets(np.array([key % (1 << 64)], np.uint64), picks, buckets), counts


def _as_sparse(values: Array, counts: Array) -> tuple[Array, Array, Array]:
    indices, shape = row_indices(counts)
    return indices, values, shape


def _cross_shape(_node: Node) -> list[Shape | None]:
    return sparse_shapes(2)


def _crossed_dense_shape_value(node: Node) -> list[Shape | None]:
    if shapes := inputs_named(node, "shapes"):
        return [None, None, (sizes(shapes[0])[0], dims.measured(Measure.WIDTH))]
    require(dense := inputs_named(node, "dense_inputs"))
    rows, widths = in_step(*(shape_of_rank(tensor, 2) for tensor in dense))
    return [None, None, (rows[0], dims.unless_zero(rows[0], dims.product(widths)))]


def _cross_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    """With one group for each row, the indices are in order, as the op needs them to be."""
    inputs, ragged = positions(node, "inputs"), node.op == "RaggedCross"
    parts = ("indices", "values", "shapes")
    parts = ("sparse_indices", "sparse_values", "sparse_shape") if ragged else parts
    for column in zip(*(inputs[part] for part in parts), strict=True):
        indices, values, dense_shape = (states[position] for position in column)
        require(expect(indices, Coordinates).target == analysis.batch and indices.column == 1)
        require(values == indices.rows and indices.rows.outer == 1 and dense_shape is SIZES)
        require(sizes(node.inputs[column[2]])[0] == analysis.batch)
    for at in inputs["dense_inputs"]:
        require(extent(node.inputs[at], states[at]) == analysis.batch)
    require(set(states[inputs["dense_inputs"].stop :]) <= {SHARED})
    if ragged:
        for at, splits in zip(inputs["ragged_values"], inputs["ragged_row_splits"], strict=True):
            require(states[splits] == Splits(analysis.batch, extent(node.inputs[at], states[at])))
        count = only(shape(node.outputs[0]))
        return [laid_out(count, analysis), Splits(analysis.batch, count)]
    if not inputs["indices"]:
        analysis.share(sizes(node.outputs[2])[1])
    return sparse_states(node.outputs, analysis)


@op("SparseCross", shape=_cross_shape, value=_crossed_dense_shape_value, rows=[_cross_rows])
def sparse_cross(
    *inputs: list[Array], hashed_output: bool, num_buckets: int, hash_key: int
) -> tuple[Array, Array, Array]:
    return _as_sparse(*_cross(_columns(*inputs), hashed_output, num_buckets, hash_key))


@op("SparseCrossV2", shape=_cross_shape, value=_crossed_dense_shape_value, rows=[_cross_rows])
def sparse_cross_v2(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array], sep: Array
) -> tuple[Array, Array, Array]:
    columns = _columns(indices, values, shapes, dense)
    return _as_sparse(*_joined(columns, string_scalar(sep, "The separator")))


@op("SparseCrossHashed", shape=_cross_shape, value=_crossed_dense_shape_value, rows=[_cross_rows])
def sparse_cross_hashed(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    num_buckets: Array,
    strong_hash: Array,
    salt: Array,
) -> tuple[Array, Array, Array]:
    is_strong = int_scalar(strong_hash, "strong_hash")

    def hashed(column: _Column, is_sparse: bool) -> _Column:
        items = column.values
        if items.dtype != STRING and (is_sparse or is_strong):
            # TensorFlow hashes only the low four bytes of these integers.
            items = shaped(items.astype("<u4").view("V4").tolist(), items.shape)
        return column._replace(values=keyed_hashes(items, salt) if is_strong else _as_hash(items))

    columns = _columns(indices, values, shapes, dense)
    columns = [hashed(column, position < len(values)) for position, column in enumerate(columns)]
    picks, counts = _picks(columns, _as_hash)
    return _as_sparse(_buckets(picks[0], picks[1:], int_scalar(num_buckets, "num_buckets")), counts)


def _ragged_cross_shape(node: Node) -> list[Shape | None]:
    rows = [
        *map(row_count, inputs_named(node, "ragged_row_splits")),
        *(sizes(tensor)[0] for tensor in inputs_named(node, "sparse_shape")),
        *(shape_of_rank(tensor, 2)[0] for tensor in inputs_named(node, "dense_inputs")),
    ]
    return [(dims.measured(Measure.COUNT),), (dims.add(dims.same(*rows), 1),)]


@op("RaggedCross", shape=_ragged_cross_shape, rows=[_cross_rows])
def ragged_cross(
    ragged_values: list[Array],
    ragged_splits: list[Array],
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    *,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
) -> tuple[Array, Array]:
    kinds = {
        "R": list(map(_ragged_column, ragged_values, ragged_splits)),
        "S": list(map(_sparse_column, indices, values, shapes)),
        "D": list(map(_dense_column, dense)),
    }
    if sorted(input_order) != sorted("".join(kind * len(given) for kind, given in kinds.items())):
        raise InvalidInput(f"input_order {input_order!r} does not name each input once.")
    columns = [kinds[kind].pop(0) for kind in input_order]
    crosses, counts = _cross(columns, hashed_output, num_buckets, hash_key)
    return crosses, row_splits(counts)
