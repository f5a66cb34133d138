"""Checks the indices that LiteRT's kernels take on trust, by adding operators that fail on them.

Such a kernel would read past its tensor, and answer with what an earlier call left there.
"""

from collections.abc import Sequence

import numpy as np

from engine.dtypes import DType
from engine.frontends.tflite.editing import Edit, NewOperator
from engine.frontends.tflite.model import Damaged, Operator

# The operand that must not be negative, and what it is.
_TRUSTED = {"SLICE": (1, "start"), "REVERSE_SEQUENCE": (1, "length")}
_LARGEST = 1 << 30  # so that no sum with a size overflows
_FAILING_OP = "GATHER"


def add_guards(edits: Sequence[Edit]) -> dict[str, str]:
    """Returns what a guard's failure means, by the words with which LiteRT names the guard."""
    meanings, unclear = {}, set()
    for edit in edits:
        operators, edit.operators = edit.operators, []
        for operator in operators:
            if isinstance(operator, Operator) and (meaning := _guard(edit, operator)):
                meanings[_label(len(edit.operators) - 1)] = meaning
            if operator.op == _FAILING_OP:  # LiteRT does not say of which subgraph a node is
                unclear.add(_label(len(edit.operators)))
            edit.operators.append(operator)
    return {label: meaning for label, meaning in meanings.items() if label not in unclear}


def _label(number: int) -> str:
    return f"Node number {number} ({_FAILING_OP})"


def _guard(edit: Edit, operator: Operator) -> str | None:
    if operator.op not in _TRUSTED or len(operator.inputs) <= _TRUSTED[operator.op][0]:
        return None
    position, role = _TRUSTED[operator.op]
    tensor = edit.original.tensors[index := operator.inputs[position]]
    meaning = f"{edit.original.place(operator)} has a {role} that is out of range"
    if tensor.dtype is None or tensor.dtype.kind != "i":
        raise Damaged(meaning)
    if not tensor.is_constant:
        _fail_unless_in_range(edit, index, tensor.dtype)
        return meaning
    if ((tensor.value() < 0) | (tensor.value() > _LARGEST)).any():
        raise Damaged(meaning)
    return None


def _fail_unless_in_range(edit: Edit, index: int, dtype: DType) -> None:
    """What clipping takes off is zero, and so an index into one element, or it is not."""

    def constant(value: object) -> int:
        return edit.add_tensor(dtype, np.array(value, dtype))

    def apply(op: str, *inputs: int) -> int:
        edit.operators.append(NewOperator(op, inputs, output := edit.add_tensor(dtype)))
        return output

    clipped = apply("MINIMUM", apply("MAXIMUM", index, constant(0)), constant(_LARGEST))
    apply(_FAILING_OP, constant([0]), apply("SUB", index, clipped))
