"""Writes a model with other operators and inputs in some subgraphs.

A FlatBuffer's offsets point forwards. So the new tables go in front of the old file, and point into
it for all that stays the same.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from engine.dtypes import Array, DType
from engine.errors import LoadError
from engine.frontends.tflite.model import LiteModel, Operator, Subgraph

_ALIGNMENT = 64
_MAX_BYTES = (1 << 31) - (1 << 26)


@dataclass(frozen=True)
class NewOperator:
    op: str  # a builtin
    inputs: tuple[int, ...]
    output: int
    options: Any = None  # of one of the schema's classes


@dataclass
class Edit:
    """One subgraph, as it is to be."""

    original: Subgraph
    inputs: list[int]
    operators: list[Operator | NewOperator]
    added: list[tuple[DType, Array | None]] = field(default_factory=list)

    @classmethod
    def of(cls, subgraph: Subgraph) -> "Edit":
        return cls(subgraph, [*subgraph.inputs], [*subgraph.operators])

    @property
    def changes(self) -> bool:
        return self.operators != self.original.operators

    def add_tensor(self, dtype: DType, value: Array | None = None) -> int:
        self.added.append((dtype, value))
        return len(self.original.tensors) + len(self.added) - 1


def edited(model: LiteModel, edits: Sequence[Edit]) -> bytes:
    """There is an edit for each subgraph."""
    if not any(edit.changes for edit in edits):
        return model.content
    if len(model.content) > _MAX_BYTES:
        raise LoadError("It is over 2 GB, and has ops that need a change to it.", "UNIMPLEMENTED")
    writer = _Writer(model, edits, shift=0)
    return (_Writer(model, edits, writer.shift) if writer.has_offsets else writer).content


class _Writer:
    def __init__(self, model: LiteModel, edits: Sequence[Edit], shift: int) -> None:
        """`shift` is where the old file will start, which only a first writing can tell."""
        self._builder = builder = flatbuffers.Builder(len(model.content) + (1 << 20))
        builder.Prep(_ALIGNMENT, len(model.content))
        self._start = builder.CreateByteVector(model.content) - 4  # counted from the end
        root = schema.Model.GetRootAs(model.content)
        self.has_offsets = False
        self._buffers = [self._buffer(root.Buffers(i), shift) for i in range(root.BuffersLength())]
        self._codes = [
            self._old(root.OperatorCodes(i)._tab.Pos) for i in range(root.OperatorCodesLength())
        ]
        self._new_codes: dict[str, int] = {}
        subgraphs = list(map(self._subgraph, edits))
        fields = {
            schema.ModelAddVersion: 3,
            schema.ModelAddSubgraphs: self._vector(subgraphs),
            schema.ModelAddOperatorCodes: self._vector(self._codes),
            schema.ModelAddBuffers: self._vector(self._buffers),
            schema.ModelAddSignatureDefs: self._vector(
                [self._old(each.position) for each in model.signatures.values()]
            ),
        }
        builder.Finish(self._table(schema.ModelStart, fields), b"TFL3")
        self.content, self.shift = bytes(builder.Output()), builder.Offset() - self._start

    def _old(self, position: int) -> int:
        return self._start - position

    def _buffer(self, stored: Any, shift: int) -> int:
        """Data that comes after the tables is found by its distance from the file's start."""
        if stored.Offset() <= 1:
            return self._old(stored._tab.Pos)
        self.has_offsets = True
        moved = schema.BufferT(offset=stored.Offset() + shift, size=stored.Size())
        return moved.Pack(self._builder)

    def _vector(self, tables: Sequence[int]) -> int:
        self._builder.StartVector(4, len(tables), 4)
        for table in reversed(tables):
            self._builder.PrependUOffsetTRelative(table)
        return self._builder.EndVector()

    def _table(self, start: Callable[..., None], fields: Mapping[Callable[..., None], int]) -> int:
        start(self._builder)
        for add, value in fields.items():
            add(self._builder, value)
        return self._builder.EndObject()

    def _subgraph(self, edit: Edit) -> int:
        builder, original = self._builder, edit.original
        tensors = [self._old(tensor.position) for tensor in original.tensors]
        tensors += [self._tensor(*added) for added in edit.added]
        operators = [
            self._old(each.position) if isinstance(each, Operator) else self._operator(each)
            for each in edit.operators
        ]
        fields = {
            schema.SubGraphAddTensors: self._vector(tensors),
            schema.SubGraphAddOperators: self._vector(operators),
            schema.SubGraphAddInputs: builder.CreateNumpyVector(np.array(edit.inputs, "<i4")),
            schema.SubGraphAddOutputs: builder.CreateNumpyVector(np.array(original.outputs, "<i4")),
            schema.SubGraphAddName: builder.CreateString(original.name),
        }
        return self._table(schema.SubGraphStart, fields)

    def _tensor(self, dtype: DType, value: Array | None) -> int:
        tensor = schema.TensorT(shape=[], type=getattr(schema.TensorType, dtype.name.upper()))
        if value is not None:
            tensor.shape, tensor.buffer = list(value.shape), len(self._buffers)
            self._builder.Prep(16, value.nbytes)
            data = np.frombuffer(value.tobytes(), np.uint8)
            self._buffers.append(schema.BufferT(data=data).Pack(self._builder))
        return tensor.Pack(self._builder)

    def _operator(self, operator: NewOperator) -> int:
        if operator.op not in self._new_codes:
            number = getattr(schema.BuiltinOperator, operator.op)
            code = schema.OperatorCodeT(deprecatedBuiltinCode=min(number, 127), builtinCode=number)
            self._new_codes[operator.op] = len(self._codes)
            self._codes.append(code.Pack(self._builder))
        stored = schema.OperatorT(self._new_codes[operator.op], operator.inputs, [operator.output])
        if operator.options:
            kind = getattr(schema.BuiltinOptions, type(operator.options).__name__.removesuffix("T"))
            stored.builtinOptionsType, stored.builtinOptions = kind, operator.options
        return stored.Pack(self._builder)
