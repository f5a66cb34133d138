"""Collects the launches that rules ask for, and holds the table of rules."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from engine import limits
from engine.backends.cuda.kernels import write_kernel
from engine.backends.cuda.program import KernelLaunch, Launch
from engine.backends.cuda.stream import Stream
from engine.backends.cuda.values import Buffer, Sizes, Value, cast, scalar, whole
from engine.dtypes import Array, DType
from engine.ir.decline import require
from engine.ir.graph import Node
from engine.ops.binding import bind

Operand = Value | Array  # an array is known while tracing: a constant, or made from shapes
_Function = TypeVar("_Function", bound=Callable[..., Any])
_MAX_WEIGHT = 48  # terms in one expression


@dataclass(frozen=True)
class Rule:
    """`function` gets the trace, the node and its operands. For operands that TensorFlow would
    reject, it raises Decline or what the reference kernel raises, and the CPU takes the call."""

    function: Callable[..., Value | Sequence[Value]]
    steering: Collection[int]  # the inputs that must be arrays, such as axes and sizes
    kinds: str  # NumPy's letters for the dtypes that it takes
    accepts: Callable[[Node], bool]
    elementwise: bool


RULES: dict[str, Rule] = {}


def rule(
    *ops: str,
    steering: Collection[int] = (),
    kinds: str = "biuf",
    accepts: Callable[[Node], bool] = lambda _: True,
    elementwise: bool = False,
) -> Callable[[_Function], _Function]:
    """`kinds` is of the first input that does not steer. Position -1 is the last."""

    def register(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(ops, Rule(function, steering, kinds, accepts, elementwise)))
        return function

    return register


def on_host(node: Node, *operands: Operand) -> Sequence[Array]:
    """Run the reference kernel, with zeros that take no memory for what is on the device."""
    arrays = [
        np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Value) else x
        for x in operands
    ]
    return bind(node)(*arrays)


class Trace:
    def __init__(
        self, stream: Stream, precision: str, weights: Mapping[int, dict[Hashable, Value]]
    ) -> None:
        """`weights` has, by the `id` of each of the graph's constants, its forms on this GPU."""
        self.stream, self.precision, self._weights = stream, precision, weights
        self.launches: list[Launch] = []
        self.flag = Buffer(4)
        self._copies: dict[tuple[Value, DType], Value] = {}

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        if operand.size == 1:
            return scalar(operand.reshape(()), operand.dtype).broadcast(operand.shape)
        return self.uploaded(operand, operand.dtype)

    def uploaded(
        self, array: Array, dtype: DType, arrange: Callable[[Array], Array] = np.asarray
    ) -> Value:
        """`arrange` must be the same object from trace to trace."""
        forms = self._weights.get(id(array), {})
        if (dtype, arrange) not in forms:
            arranged = arrange(array).astype(dtype, copy=False)
            buffer = Buffer(arranged.nbytes)
            value = whole(buffer, dtype, arranged.shape)
            buffer.resident = self.stream.gpu.constant(arranged, self.stream)
            forms[dtype, arrange] = value
        return forms[dtype, arrange]

    def empty(self, shape: Sizes, dtype: DType) -> Value:
        sizes = limits.check_allocation(shape, dtype)
        return whole(Buffer(int(np.prod(sizes)) * dtype.itemsize), dtype, sizes)

    def store(self, target: Value, value: Value, inner: int = 0, lanes: int = 0) -> Value:
        kernel = write_kernel(self.flag, target, cast(value, target.dtype), inner, lanes)
        self.launches.append(KernelLaunch(self.stream.gpu.function(kernel.source), kernel))
        return target

    def dense(self, operand: Operand, dtype: DType | None = None) -> Value:
        dtype = operand.dtype if dtype is None else dtype
        if not isinstance(operand, Value):
            return self.uploaded(operand, dtype)
        if operand.is_dense and operand.dtype == dtype:
            return operand
        if (operand, dtype) not in self._copies:
            self._copies[operand, dtype] = self.store(self.empty(operand.shape, dtype), operand)
        return self._copies[operand, dtype]

    def stored(self, operand: Operand) -> Value:
        """In memory, with any strides."""
        return operand if isinstance(operand, Value) and operand.is_stored else self.dense(operand)

    def bounded(self, value: Value) -> Value:
        return self.dense(value) if value.term.weight > _MAX_WEIGHT else value

    def reshape(self, operand: Operand, shape: Sequence[int]) -> Value:
        value = self.value(operand)
        require(np.prod(shape) == value.size)
        result = value.reshaped(tuple(shape)) or self.dense(value).reshaped(tuple(shape))
        assert result
        return result
