"""Reads a TFLite file through the accessors that are generated from its schema.

Those fail on an offset outside the file. They do not bound the work: a small file can point at one
large table any number of times. So all that is read is charged against the file's size.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from engine.dtypes import STRING
from engine.frontends.tflite.model import (
    ABSENT,
    Damaged,
    LiteModel,
    NativeSignature,
    Operator,
    Subgraph,
    TensorInfo,
)

T = TypeVar("T")

_MAX_TABLES = 1_000_000  # LiteRT's verifier allows no more
_MAX_RANK = 32
_SHARING = 8  # how often, on average, a name or a list may be used again
_TABLE_COST = 8 * _SHARING  # a table takes eight bytes at least
_NOTHING = memoryview(b"")


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if name.isupper()}


_BUILTINS, _TYPES = _names(schema.BuiltinOperator), _names(schema.TensorType)
_NUMERIC = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 "
    "complex64 complex128"
)
_DTYPES = {name.upper(): np.dtype(name) for name in _NUMERIC.split()} | {"STRING": STRING}


def read_model(content: bytes) -> LiteModel:
    """Raises Damaged."""
    if len(content) < 8 or not schema.Model.ModelBufferHasIdentifier(content, 0):
        raise Damaged("it does not start as a TFLite model does")
    try:
        return _Reader(content).model()
    except Damaged:
        raise
    except (struct.error, ValueError, TypeError, IndexError, OverflowError) as error:
        raise Damaged("it points at bytes that it does not have") from error


class _Reader:
    def __init__(self, content: bytes) -> None:
        self._content, self._root = content, schema.Model.GetRootAs(content)
        self._budget, self._tables_left = _SHARING * len(content) + (1 << 16), _MAX_TABLES

    def model(self) -> LiteModel:
        root = self._root
        if root.Version() != 3:
            raise Damaged(f"its schema version is {root.Version()}, not 3")
        self._buffers = list(map(self._buffer, self._tables(root.Buffers, root.BuffersLength())))
        self._codes = [
            self._code(code)
            for code in self._tables(root.OperatorCodes, root.OperatorCodesLength())
        ]
        subgraphs = list(map(self._subgraph, self._tables(root.Subgraphs, root.SubgraphsLength())))
        if not subgraphs:
            raise Damaged("it holds no graph")
        signatures = {
            self._text(each.SignatureKey()): self._signature(each, subgraphs)
            for each in self._tables(root.SignatureDefs, root.SignatureDefsLength())
        }
        metadata: dict[str, memoryview] = {}
        for each in self._tables(root.Metadata, root.MetadataLength()):
            data = _item(self._buffers, each.Buffer(), "buffer")
            metadata.setdefault(self._text(each.Name()), data)
        return LiteModel(self._content, subgraphs, signatures, metadata)

    def _charge(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0 or self._tables_left < 0:
            raise Damaged("it describes far more than it holds")

    def _tables(self, table_at: Callable[[int], Any], count: int) -> Iterator[Any]:
        self._tables_left -= count
        self._charge(count * _TABLE_COST)
        for table in map(table_at, range(count)):
            # Zeros would read as a table of defaults. No writer makes a table its own layout.
            if not struct.unpack_from("<i", self._content, table._tab.Pos)[0]:
                raise Damaged("it has zero bytes where a table belongs")
            yield table

    def _text(self, stored: bytes | None) -> str:
        self._charge(len(stored or b""))
        return (stored or b"").decode(errors="replace")

    def _integers(self, stored: Any) -> tuple[int, ...]:
        """An accessor gives 0 for a list that is absent."""
        if not isinstance(stored, np.ndarray):
            return ()
        self._charge(stored.nbytes)
        return tuple(stored.tolist())

    def _bytes(self, inline: Any, offset: int, size: int) -> memoryview:
        """The data of a large model comes after its tables."""
        if offset <= 1:
            return inline.data if isinstance(inline, np.ndarray) else _NOTHING
        if offset + size > len(self._content):
            raise Damaged("its weights run past its end")
        return memoryview(self._content)[offset : offset + size]

    def _buffer(self, stored: Any) -> memoryview:
        return self._bytes(stored.DataAsNumpy(), stored.Offset(), stored.Size())

    def _code(self, stored: Any) -> tuple[str, bool]:
        number = max(stored.BuiltinCode(), stored.DeprecatedBuiltinCode())  # the older field
        if number == schema.BuiltinOperator.CUSTOM:
            return self._text(stored.CustomCode()), True
        return _BUILTINS.get(number, f"builtin {number}"), number not in _BUILTINS

    def _subgraph(self, stored: Any) -> Subgraph:
        tensors = list(map(self._tensor, self._tables(stored.Tensors, stored.TensorsLength())))
        operators = [
            self._operator(each, len(tensors))
            for each in self._tables(stored.Operators, stored.OperatorsLength())
        ]
        inputs, outputs = map(self._integers, (stored.InputsAsNumpy(), stored.OutputsAsNumpy()))
        _check_indices([*inputs, *outputs], len(tensors), "tensor")
        return Subgraph(self._text(stored.Name()), tensors, inputs, outputs, operators)

    def _tensor(self, stored: Any) -> TensorInfo:
        name, kind = self._text(stored.Name()), _TYPES.get(stored.Type())
        shape = self._integers(stored.ShapeAsNumpy())
        signature = self._integers(stored.ShapeSignatureAsNumpy()) or shape
        if kind is None:
            raise Damaged(f"tensor {name!r} has the unknown type {stored.Type()}")
        if min(shape, default=0) < 0 or max(len(shape), len(signature)) > _MAX_RANK:
            raise Damaged(f"tensor {name!r} has an impossible shape")
        if stored.ExternalBuffer():
            raise Damaged(f"tensor {name!r} has its data in another file, which is not read")
        data = _item(self._buffers, stored.Buffer(), "buffer") if stored.Buffer() else _NOTHING
        declared = tuple(None if size < 0 else size for size in signature)
        scales = stored.Quantization()
        if kind == "STRING":
            self._charge(len(data) // _SHARING)  # they are checked one by one
        return TensorInfo(
            position=stored._tab.Pos,
            name=name,
            type=kind,
            dtype=_DTYPES.get(kind),
            shape=shape,
            declared=declared if declared or data or stored.HasRank() else None,
            data=data,
            is_quantised=bool(scales and (scales.ScaleLength() or scales.DetailsType())),
            is_sparse=stored.Sparsity() is not None,
            is_variable=stored.IsVariable(),
        )

    def _operator(self, stored: Any, tensors: int) -> Operator:
        op, is_custom = _item(self._codes, stored.OpcodeIndex(), "operator code")
        inputs, outputs = map(self._integers, (stored.InputsAsNumpy(), stored.OutputsAsNumpy()))
        _check_indices([*(i for i in inputs if i != ABSENT), *outputs], tensors, "tensor")
        options = self._options(stored)
        calls: list[int] = []
        for key, value in options.items():
            if "subgraph" in key.lower() and value is not None:
                calls += value if isinstance(value, tuple) else [value]
        _check_indices(calls, self._root.SubgraphsLength(), "subgraph")
        custom = self._bytes(
            stored.CustomOptionsAsNumpy(),
            stored.LargeCustomOptionsOffset(),
            stored.LargeCustomOptionsSize(),
        )
        self._charge(len(custom))
        return Operator(
            stored._tab.Pos, op, is_custom, inputs, outputs, options, custom, tuple(calls)
        )

    def _options(self, stored: Any) -> dict[str, Any]:
        found = schema.BuiltinOptionsCreator(
            stored.BuiltinOptionsType(), stored.BuiltinOptions()
        ) or schema.BuiltinOptions2Creator(stored.BuiltinOptions2Type(), stored.BuiltinOptions2())
        options = dict(vars(found)) if found else {}
        for key, value in options.items():
            if isinstance(value, np.ndarray):
                options[key] = self._integers(value)
            elif isinstance(value, bytes):
                options[key] = self._text(value)
        return options

    def _signature(self, stored: Any, subgraphs: Sequence[Subgraph]) -> NativeSignature:
        subgraph = _item(subgraphs, stored.SubgraphIndex(), "subgraph")
        inputs, outputs = (
            {self._text(each.Name()): each.TensorIndex() for each in self._tables(*listed)}
            for listed in (
                (stored.Inputs, stored.InputsLength()),
                (stored.Outputs, stored.OutputsLength()),
            )
        )
        if {*inputs.values()} - {*subgraph.inputs} or {*outputs.values()} - {*subgraph.outputs}:
            raise Damaged("a signature names a tensor that is no input or output")
        return NativeSignature(stored._tab.Pos, stored.SubgraphIndex(), inputs, outputs)


def _check_indices(indices: Sequence[int], count: int, kind: str) -> None:
    for index in indices:
        if not 0 <= index < count:
            raise Damaged(f"it refers to {kind} {index}, but has {count}")


def _item(items: Sequence[T], index: int, kind: str) -> T:
    _check_indices([index], len(items), kind)
    return items[index]
