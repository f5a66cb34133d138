"""Ops that make, fill and read lookup tables."""

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import STRING, Array, DType
from engine.errors import InvalidInput
from engine.ir.decline import Decline, require
from engine.ir.dims import Shape
from engine.ir.facts import rank, shape
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.ops.context import Context
from engine.ops.operands import check_rank
from engine.ops.registry import op
from engine.ops.rules.padding import step_by_step_rows
from engine.ops.state.table_types import DenseTable, StaticTable, Table
from engine.ops.text.numbers import parse_numbers
from engine.ops.text.tensors import as_bytes, string_scalar

_LINE_NUMBER, _WHOLE_LINE = -1, -2


def _shared(table: Table, container: str, is_public: bool, context: Context) -> Table:
    """A table that shares neither a name nor its node's name belongs to that one node."""
    owner = (
        () if is_public else (type(table).__name__, str(table.key_dtype), str(table.value_dtype))
    )
    found = context.resource(("table", container, table.name, *owner), lambda: table)
    found.check_dtypes(table.key_dtype, table.value_dtype)
    return found


@op("AnonymousHashTable", effect=Effect.SCRATCH)
def new_static_table(*, key_dtype: DType, value_dtype: DType, node_name: str) -> Table:
    return StaticTable(node_name, key_dtype, value_dtype)


@op("AnonymousMutableHashTable", "AnonymousMutableHashTableOfTensors", effect=Effect.SCRATCH)
def new_mutable_table(
    *, key_dtype: DType, value_dtype: DType, node_name: str, value_shape: tuple[int, ...] = ()
) -> Table:
    return Table(node_name, key_dtype, value_dtype, value_shape)


@op("AnonymousMutableDenseHashTable", effect=Effect.SCRATCH)
def new_dense_table(
    *reserved: Array, value_dtype: DType, value_shape: tuple[int, ...], node_name: str
) -> Table:
    return DenseTable(list(reserved), node_name, reserved[0].dtype, value_dtype, value_shape)


@op("HashTable", "HashTableV2")
def static_table(
    *,
    container: str,
    shared_name: str,
    use_node_name_sharing: bool,
    key_dtype: DType,
    value_dtype: DType,
    node_name: str,
    context: Context,
) -> Table:
    table = StaticTable(shared_name or node_name, key_dtype, value_dtype)
    return _shared(table, container, bool(shared_name) or use_node_name_sharing, context)


@op(
    "MutableHashTable",
    "MutableHashTableV2",
    "MutableHashTableOfTensors",
    "MutableHashTableOfTensorsV2",
    "MutableDenseHashTable",
    "MutableDenseHashTableV2",
)
def mutable_table(
    *reserved: Array,
    container: str,
    shared_name: str,
    use_node_name_sharing: bool,
    key_dtype: DType,
    value_dtype: DType,
    node_name: str,
    context: Context,
    value_shape: tuple[int, ...] = (),
) -> Table:
    description = (shared_name or node_name, key_dtype, value_dtype, value_shape)
    table = DenseTable(list(reserved), *description) if reserved else Table(*description)
    return _shared(table, container, bool(shared_name) or use_node_name_sharing, context)


def table_of(node: Node, position: int = 0) -> Table:
    table = node.inputs[position].value
    if not isinstance(table, Table):
        raise Decline
    return table


def _lookup_shape(node: Node) -> Shape:
    table, keys = table_of(node), shape(node.inputs[1])
    return (*keys[: len(keys) - len(table.key_shape)], *table.value_shape)


def _lookup_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows, table = rows_of(states, 1), table_of(node)
    require(rows.axis < rank(node.inputs[1]) - len(table.key_shape))
    require(shape(node.inputs[2]) == table.value_shape)
    return rows


@op(
    "LookupTableFind",
    "LookupTableFindV2",
    effect=Effect.READS,
    shape=_lookup_shape,
    rows=[step_by_step_rows, _lookup_rows],
)
def find(table: Table, keys: Array, default: Array) -> Array:
    return table.find(keys, default)


@op("LookupTableSize", "LookupTableSizeV2", effect=Effect.READS)
def size(table: Table) -> int:
    return table.size


@op("LookupTableExport", "LookupTableExportV2", effect=Effect.READS)
def export(table: Table, *, Tkeys: DType, Tvalues: DType) -> tuple[Array, Array]:
    table.check_dtypes(Tkeys, Tvalues)
    return table.export()


@op("LookupTableInsert", "LookupTableInsertV2", effect=Effect.WRITES)
def insert(table: Table, keys: Array, values: Array) -> None:
    table.insert(keys, values)


@op("LookupTableRemoveV2", effect=Effect.WRITES)
def remove(table: Table, keys: Array) -> None:
    table.remove(keys)


@op("LookupTableImport", "LookupTableImportV2", effect=Effect.WRITES)
def load(table: Table, keys: Array, values: Array) -> None:
    table.load(keys, values)


def _check_static(table: Table) -> None:
    if not isinstance(table, StaticTable):
        raise InvalidInput(f"Table {table.name!r} is mutable, and takes no initialiser.")


@op("InitializeTable", "InitializeTableV2", effect=Effect.WRITES)
def initialize(table: Table, keys: Array, values: Array) -> None:
    _check_static(table)
    check_rank(keys, 1, "The keys")
    table.load(keys, values)


@op("InitializeTableFromTextFile", "InitializeTableFromTextFileV2", effect=Effect.WRITES)
def initialize_from_file(
    table: Table,
    filename: Array,
    *,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: str,
    offset: int,
    context: Context,
) -> None:
    _check_static(table)
    path = string_scalar(filename, "The file name")
    name, separator = context.confined(path).name, as_bytes(delimiter)
    if len(separator) != 1:
        raise InvalidInput(f"The delimiter must be one byte, but is {delimiter!r}.")
    # As in training, a byte-order mark is part of the first word.
    text = context.read_file(path).removesuffix(b"\n") + b"\n"
    lines = text.replace(b"\r\n", b"\n").split(b"\n")[:-1]
    if len(lines) < vocab_size:
        raise InvalidInput(f"vocab_size is {vocab_size}, but {name} has {len(lines)} lines.")
    if vocab_size >= 0:
        del lines[vocab_size:]
    if b"" in lines:
        raise InvalidInput(f"Line {lines.index(b'')} of {name}, counted from 0, is empty.")
    if not table.size:
        keys = _file_column(lines, key_index, separator, table.key_dtype, offset, name)
        values = _file_column(lines, value_index, separator, table.value_dtype, offset, name)
        table.load(keys, values)


def _file_column(
    lines: list[bytes], index: int, delimiter: bytes, dtype: DType, offset: int, name: str
) -> Array:
    if index == _LINE_NUMBER:
        return np.arange(offset, offset + len(lines), dtype=np.int64)
    if index != _WHOLE_LINE:
        rows = [line.split(delimiter, index + 1) for line in lines]
        if short := [number for number, row in enumerate(rows) if len(row) <= index]:
            raise InvalidInput(f"Line {short[0]} of {name}, counted from 0, has no column {index}.")
        lines = [row[index] for row in rows]
    if dtype == STRING:
        return np.array(lines, STRING)
    numbers = parse_numbers(lines, dtype, "line {}")
    return numbers + offset if dtype == np.int32 else numbers  # TensorFlow shifts no other dtype
