"""Tells from a call's shapes whether native code may see it.

ONNX Runtime's kernels answer wrongly, or end the process, on tensors with no elements. They also
allocate whatever they are asked to.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from engine.analysis.size_formulas import SizeFormulas
from engine.dtypes import Array, DType
from engine.ir.dims import Shape
from engine.ir.facts import shape
from engine.ir.graph import Graph
from engine.system import memory

_KNOWN_CALLS = 256


@dataclass(frozen=True)
class Requirement:
    """`holds` gets each of `shapes`, as numbers."""

    holds: Callable[..., bool]
    shapes: tuple[Shape, ...]


class Allocation(NamedTuple):
    shape: Shape
    dtype: DType
    steps: range = range(0)  # of the run, during which it is held


class Verdict(NamedTuple):
    is_empty: bool  # some tensor is
    fits: bool  # every requirement holds
    largest: tuple[tuple[int, ...], DType] | None = None
    largest_bytes: int = 0
    peak_bytes: int = 0  # 0 if every tensor is small


class SizeCheck:
    def __init__(
        self, region: Graph, requirements: Iterable[Requirement], made: Iterable[Allocation]
    ) -> None:
        self._requirements, self._made = set(requirements), list(made)
        self._forms = {(each.shape, each.dtype) for each in self._made}
        tensors = [*region.inputs, *(tensor for node in region.nodes for tensor in node.outputs)]
        self._sizes = {size for t in tensors for size in shape(t) if not isinstance(size, int)}
        self._evaluate = SizeFormulas(region).evaluator(self._sizes)
        sources = self._evaluate.sources
        self._axes = [source[:2] for source in sources if not source.is_element]
        self._elements = [source[:2] for source in sources if source.is_element]
        self._verdict = lru_cache(_KNOWN_CALLS)(self._judge)

    def __call__(self, inputs: Sequence[Array]) -> Verdict:
        numbers = [inputs[position].shape[axis] for position, axis in self._axes]
        if self._elements:
            numbers += [int(inputs[position].item(place)) for position, place in self._elements]
        return self._verdict(*numbers)

    def _judge(self, *numbers: int) -> Verdict:
        try:
            values = self._evaluate(numbers)
        except ZeroDivisionError:
            return Verdict(True, False)
        if min(values.values(), default=1) < 1:
            return Verdict(True, False)

        def concrete(sizes: Shape) -> tuple[int, ...]:
            return tuple([size if isinstance(size, int) else values[size] for size in sizes])

        if not all(each.holds(*map(concrete, each.shapes)) for each in self._requirements):
            return Verdict(False, False)
        largest, most = None, 0
        for sizes, dtype in self._forms:
            if (needed := math.prod(found := concrete(sizes)) * dtype.itemsize) > most:
                largest, most = (found, dtype), needed
        held = Counter[int]()
        for sizes, dtype, steps in self._made if most >= memory.LARGE_BYTES else ():
            held.update(dict.fromkeys(steps, math.prod(concrete(sizes)) * dtype.itemsize))
        return Verdict(False, True, largest, most, max(most, *held.values()) if held else 0)
