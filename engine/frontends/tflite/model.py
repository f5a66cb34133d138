"""What a TFLite file holds, as plain data."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from engine.dtypes import STRING, Array, DType

ABSENT = -1  # in place of an optional operand


class Damaged(ValueError):
    """Its message completes "the file is corrupt or truncated: "."""


@dataclass(frozen=True, slots=True)
class TensorInfo:
    position: int  # of its table, in the file
    name: str
    type: str  # as the schema spells it
    dtype: DType | None  # None: no request or answer can hold it
    shape: tuple[int, ...]  # with 1 for a size that is free
    declared: tuple[int | None, ...] | None
    data: memoryview  # empty unless it is a constant
    is_quantised: bool
    is_sparse: bool
    is_variable: bool

    @property
    def is_constant(self) -> bool:
        return bool(self.data) or (0 in self.shape and self.declared == self.shape)

    @property
    def is_plain(self) -> bool:
        """Whether an array of its dtype says all there is to say of it."""
        return self.dtype is not None and not (self.is_quantised or self.is_sparse)

    def value(self) -> Array:
        count = math.prod(self.shape)
        if self.dtype is None or self.is_sparse:
            raise Damaged(f"tensor {self.name!r} is not a plain constant")
        if self.dtype != STRING:
            return np.frombuffer(self.data, self.dtype, count).reshape(self.shape)
        texts = [bytes(self.data[start:end]) for start, end in pairwise(self.string_bounds())]
        return np.array(texts, STRING).reshape(self.shape)

    def string_bounds(self) -> list[int]:
        """The data starts with the number of strings, and then where each begins and ends."""
        if not (count := math.prod(self.shape)):
            return []
        if len(self.data) >= 4 * (count + 2):
            header = np.frombuffer(self.data, "<i4", count + 2).astype(np.int64)
            limits = np.concatenate([[4 * (count + 2)], header[1:], [len(self.data)]])
            if header[0] == count and (np.diff(limits) >= 0).all():
                return header[1:].tolist()
        raise Damaged(f"the strings of tensor {self.name!r} do not fit its data")


@dataclass(frozen=True, slots=True)
class Operator:
    position: int
    op: str  # a builtin's name, or a custom op's
    is_custom: bool
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any]  # a builtin's, under the names of the schema's Python classes
    custom_options: memoryview
    calls: tuple[int, ...]  # subgraphs


@dataclass(frozen=True)
class Subgraph:
    name: str
    tensors: Sequence[TensorInfo]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    operators: Sequence[Operator]

    def name_of(self, operator: Operator) -> str:
        """An operator has no name but its first output's."""
        return self.tensors[operator.outputs[0]].name if operator.outputs else operator.op

    def place(self, operator: Operator) -> str:
        return f"{operator.op} at {self.name_of(operator)!r}"


@dataclass(frozen=True)
class NativeSignature:
    """One of the file's own `signature_defs`, which TensorFlow Serving does not read."""

    position: int
    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@dataclass(frozen=True)
class LiteModel:
    content: bytes
    subgraphs: Sequence[Subgraph]
    signatures: Mapping[str, NativeSignature]
    metadata: Mapping[str, memoryview]

    def reached(self, start: int, initialisers: bool = True) -> Iterator[tuple[Subgraph, Operator]]:
        """The operators of a subgraph and of all that it calls, once each."""
        found, seen = [start], {start}
        for number in found:
            for operator in self.subgraphs[number].operators:
                yield self.subgraphs[number], operator
                if initialisers or operator.op != "CALL_ONCE":
                    found += sorted(set(operator.calls) - seen)
                    seen.update(operator.calls)
