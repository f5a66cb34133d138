"""A StableHLO module as it is stored: functions of ops, whose regions hold further ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from engine.dtypes import DType

MAX_RANK = 32


class Unsupported(Exception):
    """The module is sound, but needs something that we lack. The message names it."""


class TensorType(NamedTuple):
    dtype: DType
    shape: tuple[int | None, ...] | None  # None for a size, or a rank, that a call decides


@dataclass(eq=False, slots=True)
class Result:
    """Of an op, or else a parameter of a region."""

    type: Any = None  # a TensorType, or the name of another kind of type
    op: Operation | None = None


@dataclass(eq=False, slots=True)
class Region:
    parameters: Sequence[Result]
    ops: Sequence[Operation]  # the last one returns

    @property
    def returned(self) -> Sequence[Result]:
        return self.ops[-1].operands


@dataclass(eq=False, slots=True)
class Operation:
    name: str  # without dialect and version, if it is StableHLO's own
    attrs: Mapping[str, Any]
    operands: Sequence[Result] = ()
    results: Sequence[Result] = ()
    regions: list[Region] = field(default_factory=list)

    def ints(self, name: str) -> list[int]:
        """An attribute that has a number or two for each axis. Empty if it is absent."""
        if (array := self.attrs.get(name)) is None:
            return []
        if array.size > 2 * MAX_RANK or array.dtype.kind not in "biu":
            raise ValueError(f"{name} of {self.name} is no list of axes or sizes")
        return array.ravel().tolist()

    @property
    def type(self) -> TensorType:
        return self.results[0].type


Module = Mapping[str, Region]  # its functions, by name
