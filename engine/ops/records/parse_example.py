"""Ops that parse tf.Example and tf.SequenceExample records."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ops.operands import check_rank
from engine.ops.records.example_rules import (
    parse_examples_rows,
    parse_examples_shape,
    sparse_shapes_value,
)
from engine.ops.records.examples import tensors
from engine.ops.records.examples.columns import read_columns, read_list_columns
from engine.ops.records.examples.tensors import Shape
from engine.ops.registry import op
from engine.ops.text.tensors import as_bytes, items, string_scalar

DTypes = tuple[DType, ...]
Shapes = tuple[Shape, ...]


class _Wanted(NamedTuple):
    keys: Sequence[bytes] = ()
    dtypes: DTypes = ()


def _records(serialized: Array, names: Array | None = None) -> list[bytes]:
    if serialized.ndim > 1:
        raise InvalidInput(
            f"Serialized examples must be a scalar or a vector, but have shape {serialized.shape}."
        )
    if names is not None and names.size and names.shape != serialized.shape:
        raise InvalidInput(f"There are {names.size} names for {serialized.size} examples.")
    return items(serialized)


def _merge(*groups: _Wanted) -> tuple[tuple[bytes, ...], DTypes]:
    keys, dtypes = zip(*groups, strict=True)
    return sum(map(tuple, keys), ()), sum(dtypes, ())


def _features(
    records: list[bytes],
    batched: bool,
    sparse: _Wanted,
    dense_keys: Sequence[bytes],
    shapes: Shapes,
    defaults: list[Array],
    ragged: _Wanted,
    in_context: bool = False,
) -> list[Array]:
    """The outputs for an Example's features, or for a SequenceExample's context."""
    dense = _Wanted(dense_keys, tuple(default.dtype for default in defaults))
    columns = read_columns(
        records, *_merge(sparse, dense, ragged), () if in_context else dense_keys
    )
    first, last = len(sparse.keys), len(sparse.keys) + len(dense_keys)
    filled = map(tensors.dense, columns[first:last], shapes, defaults)
    return [
        *tensors.sparse(columns[:first], batched),
        *(filled if batched else (tensor[0, ...] for tensor in filled)),
        *tensors.ragged(columns[last:]),
    ]


def _feature_lists(
    records: list[bytes],
    batched: bool,
    sparse: _Wanted,
    dense: _Wanted,
    shapes: Shapes,
    optional: Sequence[bool],
    ragged: _Wanted,
) -> list[Array]:
    columns = read_list_columns(records, *_merge(sparse, dense, ragged))
    first, last = len(sparse.keys), len(sparse.keys) + len(dense.keys)
    filled = [
        *map(tensors.dense_list, columns[first:last], shapes, optional),
        *(column.steps for column in columns[first:last]),
    ]
    return [
        *tensors.sparse_lists(columns[:first], batched),
        *(filled if batched else (tensor[0, ...] for tensor in filled)),
        *tensors.ragged_lists(columns[last:]),
    ]


def _scalar_keys(keys: list[Array]) -> list[bytes]:
    return [key.item() for key in keys]


def _attribute_keys(keys: tuple[str, ...]) -> list[bytes]:
    return list(map(as_bytes, keys))


_parser = partial(
    op, shape=parse_examples_shape, value=sparse_shapes_value, rows=[parse_examples_rows]
)


@_parser("ParseExampleV2")
def parse_example_v2(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    defaults: list[Array],
    *,
    sparse_types: DTypes,
    ragged_value_types: DTypes,
    dense_shapes: Shapes,
) -> list[Array]:
    sparse = _Wanted(items(sparse_keys), sparse_types)
    ragged = _Wanted(items(ragged_keys), ragged_value_types)
    records, batched = _records(serialized, names), serialized.ndim == 1
    return _features(records, batched, sparse, items(dense_keys), dense_shapes, defaults, ragged)


@_parser("ParseExample")
def parse_example(
    serialized: Array,
    names: Array,
    sparse_keys: list[Array],
    dense_keys: list[Array],
    defaults: list[Array],
    *,
    sparse_types: DTypes,
    dense_shapes: Shapes,
) -> list[Array]:
    check_rank(serialized, 1, "The serialized examples")
    sparse, dense = _Wanted(_scalar_keys(sparse_keys), sparse_types), _scalar_keys(dense_keys)
    records = _records(serialized, names)
    return _features(records, True, sparse, dense, dense_shapes, defaults, _Wanted())


@_parser("ParseSingleExample")
def parse_single_example(
    serialized: Array,
    defaults: list[Array],
    *,
    sparse_keys: tuple[str, ...],
    dense_keys: tuple[str, ...],
    sparse_types: DTypes,
    dense_shapes: Shapes,
) -> list[Array]:
    records = [string_scalar(serialized, "The serialized example")]
    sparse, dense = _Wanted(_attribute_keys(sparse_keys), sparse_types), _attribute_keys(dense_keys)
    return _features(records, False, sparse, dense, dense_shapes, defaults, _Wanted())


@_parser("ParseSequenceExampleV2")
def parse_sequence_example_v2(
    serialized: Array,
    names: Array,
    context_sparse_keys: Array,
    context_dense_keys: Array,
    context_ragged_keys: Array,
    list_sparse_keys: Array,
    list_dense_keys: Array,
    list_ragged_keys: Array,
    optional: Array,
    defaults: list[Array],
    *,
    context_sparse_types: DTypes,
    context_ragged_value_types: DTypes,
    context_dense_shapes: Shapes,
    feature_list_dense_types: DTypes,
    feature_list_sparse_types: DTypes,
    feature_list_ragged_value_types: DTypes,
    feature_list_dense_shapes: Shapes,
) -> list[Array]:
    records, batched = _records(serialized, names), serialized.ndim == 1
    return _features(
        records,
        batched,
        _Wanted(items(context_sparse_keys), context_sparse_types),
        items(context_dense_keys),
        context_dense_shapes,
        defaults,
        _Wanted(items(context_ragged_keys), context_ragged_value_types),
        in_context=True,
    ) + _feature_lists(
        records,
        batched,
        _Wanted(items(list_sparse_keys), feature_list_sparse_types),
        _Wanted(items(list_dense_keys), feature_list_dense_types),
        feature_list_dense_shapes,
        items(optional),
        _Wanted(items(list_ragged_keys), feature_list_ragged_value_types),
    )


@_parser("ParseSequenceExample")
def parse_sequence_example(
    serialized: Array,
    names: Array,
    defaults: list[Array],
    *,
    feature_list_dense_missing_assumed_empty: tuple[str, ...],
    context_sparse_keys: tuple[str, ...],
    context_dense_keys: tuple[str, ...],
    feature_list_sparse_keys: tuple[str, ...],
    feature_list_dense_keys: tuple[str, ...],
    context_sparse_types: DTypes,
    context_dense_shapes: Shapes,
    feature_list_dense_types: DTypes,
    feature_list_sparse_types: DTypes,
    feature_list_dense_shapes: Shapes,
) -> list[Array]:
    check_rank(serialized, 1, "The serialized examples")
    records = _records(serialized, names)
    return _features(
        records,
        True,
        _Wanted(_attribute_keys(context_sparse_keys), context_sparse_types),
        _attribute_keys(context_dense_keys),
        context_dense_shapes,
        defaults,
        _Wanted(),
        in_context=True,
    ) + _feature_lists(
        records,
        True,
        _Wanted(_attribute_keys(feature_list_sparse_keys), feature_list_sparse_types),
        _Wanted(_attribute_keys(feature_list_dense_keys), feature_list_dense_types),
        feature_list_dense_shapes,
        [key in feature_list_dense_missing_assumed_empty for key in feature_list_dense_keys],
        _Wanted(),
    )


@_parser("ParseSingleSequenceExample")
def parse_single_sequence_example(
    serialized: Array,
    optional_keys: Array,
    context_sparse_keys: list[Array],
    context_dense_keys: list[Array],
    list_sparse_keys: list[Array],
    list_dense_keys: list[Array],
    defaults: list[Array],
    _name: Array,
    *,
    context_sparse_types: DTypes,
    context_dense_shapes: Shapes,
    feature_list_dense_types: DTypes,
    feature_list_sparse_types: DTypes,
    feature_list_dense_shapes: Shapes,
) -> list[Array]:
    records = [string_scalar(serialized, "The serialized example")]
    outputs = _features(
        records,
        False,
        _Wanted(_scalar_keys(context_sparse_keys), context_sparse_types),
        _scalar_keys(context_dense_keys),
        context_dense_shapes,
        defaults,
        _Wanted(),
        in_context=True,
    ) + _feature_lists(
        records,
        False,
        _Wanted(_scalar_keys(list_sparse_keys), feature_list_sparse_types),
        _Wanted(_scalar_keys(list_dense_keys), feature_list_dense_types),
        feature_list_dense_shapes,
        [key in items(optional_keys) for key in _scalar_keys(list_dense_keys)],
        _Wanted(),
    )
    return outputs[: len(outputs) - len(list_dense_keys)]  # this op returns no lengths
