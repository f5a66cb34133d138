"""Checks what LiteRT's kernels take on trust, by adding operators that fail if it is wrong.

Such a kernel would read past its tensor, and answer with what an earlier call left there.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from engine.dtypes import DType
from engine.frontends.tflite.editing import Edit, NewOperator
from engine.frontends.tflite.model import ABSENT, Damaged, Operator

_LARGEST_START = 1 << 30  # so that no sum with a size overflows
_MAX_AXES = 16
_FAILING_OP = "GATHER"
_BOOL, _INT32 = np.dtype(bool), np.dtype(np.int32)


class _Guard:
    """Adds operators in front of one that trusts its second operand."""

    def __init__(self, edit: Edit, operator: Operator) -> None:
        self._edit, self.options = edit, operator.options
        place = edit.original.place(operator)
        if len(operator.inputs) < 2 or ABSENT in operator.inputs[:2]:
            raise Damaged(f"{place} lacks an operand")
        self.data, self.trusted = operator.inputs[:2]
        self.info = edit.original.tensors[self.trusted]
        self._dtype = np.dtype(np.int64) if self.info.type == "INT64" else _INT32

    def constant(self, value: object, dtype: DType | None = None) -> int:
        array = np.array(value, dtype or self._dtype)
        return self._edit.add_tensor(array.dtype, array)

    def apply(self, op: str, *inputs: int, dtype: DType | None = None, options: Any = None) -> int:
        output = self._edit.add_tensor(dtype or self._dtype)
        self._edit.operators.append(NewOperator(op, inputs, output, options))
        return output

    def sizes(self, axes: Sequence[int]) -> int:
        """Of the data. A negative axis counts from the end."""
        wanted = self.constant(axes, _INT32)
        if min(axes) < 0:
            rank = self.apply("RANK", self.data, dtype=_INT32)
            wanted = self.apply("FLOOR_MOD", wanted, rank, dtype=_INT32)
        return self.apply("GATHER", self._shape(self.data), wanted)

    def count(self, tensor: int) -> int:
        axes, options = self.constant([0], _INT32), schema.ReducerOptionsT()
        return self.apply("REDUCE_PROD", self._shape(tensor), axes, options=options)

    def _shape(self, tensor: int) -> int:
        kind = getattr(schema.TensorType, self._dtype.name.upper())
        return self.apply("SHAPE", tensor, options=schema.ShapeOptionsT(kind))

    def fail_if(self, *comparisons: tuple[int, str, int]) -> None:
        """As an index, true is outside a table of one element."""
        fault, *others = (self.apply(op, a, b, dtype=_BOOL) for a, op, b in comparisons)
        for other in others:
            fault = self.apply("LOGICAL_OR", fault, other, dtype=_BOOL)
        self.apply(_FAILING_OP, self.constant([0]), self.apply("CAST", fault, dtype=_INT32))


def _slice(guard: _Guard) -> None:
    start = guard.trusted
    is_fixed = guard.info.is_constant and guard.info.type in ("INT32", "INT64")
    if is_fixed and all(0 <= each <= _LARGEST_START for each in guard.info.value().flat):
        return
    lowest, highest = guard.constant(0), guard.constant(_LARGEST_START)
    guard.fail_if((start, "LESS", lowest), (start, "GREATER", highest))


def _strided_slice(guard: _Guard) -> None:
    """Ranges are clipped, but the index of an axis that it drops is not."""
    drops, adds, ellipses = (
        guard.options.get(f"{kind}Mask", 0) for kind in ("shrinkAxis", "newAxis", "ellipsis")
    )
    count = min(guard.info.shape[0] if guard.info.shape else 0, _MAX_AXES)
    entries = [entry for entry in range(count) if ellipses >> entry & 1 or not adds >> entry & 1]
    axes, offset = {}, 0
    for position, entry in enumerate(entries):
        if ellipses >> entry & 1:
            offset = -len(entries)
        elif drops >> entry & 1:
            axes[entry] = position + offset
    if axes:
        index = guard.apply("GATHER", guard.trusted, guard.constant([*axes], _INT32))
        size = guard.sizes([*axes.values()])
        guard.fail_if((index, "GREATER_EQUAL", size), (index, "LESS", guard.apply("NEG", size)))


def _reverse_sequence(guard: _Guard) -> None:
    lengths, most = guard.trusted, guard.sizes([guard.options.get("seqDim", 0)])
    guard.fail_if((lengths, "LESS", guard.constant(0)), (lengths, "GREATER", most))


def _transpose(guard: _Guard) -> None:
    """Each axis has a bit, and they add up to all ones only if none comes twice."""
    if guard.info.is_constant or not guard.info.declared or not guard.info.declared[0]:
        return
    rank = min(guard.info.declared[0], _MAX_AXES)
    axes = guard.apply("ADD", guard.trusted, guard.constant(rank))
    bits = guard.apply("GATHER", guard.constant([1 << axis for axis in range(rank)] * 2), axes)
    total = guard.apply("SUM", bits, guard.constant([0], _INT32), options=schema.ReducerOptionsT())
    guard.fail_if((total, "NOT_EQUAL", guard.constant((1 << rank) - 1)))


def _atan2(guard: _Guard) -> None:
    """It does not broadcast."""
    guard.fail_if((guard.count(guard.data), "NOT_EQUAL", guard.count(guard.trusted)))


def _matrix_set_diag(guard: _Guard) -> None:
    longer = guard.apply("MAXIMUM", guard.sizes([-2]), guard.sizes([-1]))
    covered = guard.apply("MUL", guard.count(guard.trusted), longer)
    guard.fail_if((guard.count(guard.data), "NOT_EQUAL", covered))


_GUARDS: dict[str, tuple[Callable[[_Guard], None], str]] = {
    "ATAN2": (_atan2, "operands of different sizes"),
    "MATRIX_SET_DIAG": (_matrix_set_diag, "a diagonal of the wrong size"),
    "REVERSE_SEQUENCE": (_reverse_sequence, "a length that is out of range"),
    "SLICE": (_slice, "a start that is out of range"),
    "STRIDED_SLICE": (_strided_slice, "an index that is out of range"),
    "TRANSPOSE": (_transpose, "an axis twice"),
}


def add_guards(edits: Sequence[Edit]) -> dict[str, str]:
    """Returns what a guard's failure means, by the words with which LiteRT names the guard."""
    meanings: dict[str, list[str]] = {}  # LiteRT does not say of which subgraph a node is
    for edit in edits:
        operators, edit.operators = edit.operators, []
        for operator in operators:
            assert isinstance(operator, Operator)
            if operator.op in _GUARDS:
                (add, fault), before = _GUARDS[operator.op], len(edit.operators)
                add(_Guard(edit, operator))
                if len(edit.operators) > before:
                    meaning = f"{edit.original.place(operator)} has {fault}"
                    meanings.setdefault(_label(len(edit.operators) - 1), []).append(meaning)
            elif operator.op == _FAILING_OP:
                meaning = f"{edit.original.place(operator)} has an index that is out of range"
                meanings.setdefault(_label(len(edit.operators)), []).append(meaning)
            edit.operators.append(operator)
    return {label: ", or ".join(found[:3]) for label, found in meanings.items()}


def _label(number: int) -> str:
    return f"Node number {number} ({_FAILING_OP})"
