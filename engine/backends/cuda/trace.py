"""Collects the launches that rules ask for, and holds the table of rules."""

import math
import operator
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from engine import limits
from engine.backends.cuda.errors import TooLarge
from engine.backends.cuda.handles import Memory
from engine.backends.cuda.kernels import MAX_INDEX, write_kernel
from engine.backends.cuda.layouts import Sizes, are_same, blank
from engine.backends.cuda.program import KernelLaunch, Launch
from engine.backends.cuda.stream import Stream
from engine.backends.cuda.tape import Symbol, current, derived, pinned, repeated, unpacked
from engine.backends.cuda.values import FLOAT16, FLOAT32, Buffer, Value, cast, scalar, whole
from engine.dtypes import BFLOAT16, Array, DType
from engine.ir.decline import require
from engine.ir.dims import Dim
from engine.ir.graph import Node, Tensor
from engine.ir.op import Runner
from engine.ops.binding import bind

Operand = Value | Array  # an array is known while tracing, and the same for all sizes
_Function = TypeVar("_Function", bound=Callable[..., Any])
HALVES = {"float16": FLOAT16, "bfloat16": BFLOAT16}  # by precision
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
    takes_symbols: bool  # where it steers; otherwise each value there has a trace of its own


RULES: dict[str, Rule] = {}


def rule(
    *ops: str,
    steering: Collection[int] = (),
    kinds: str = "biuf",
    accepts: Callable[[Node], bool] = lambda _: True,
    elementwise: bool = False,
    takes_symbols: bool = False,
) -> Callable[[_Function], _Function]:
    """`kinds` is of the first input that does not steer. Position -1 is the last."""

    def register(function: _Function) -> _Function:
        made = Rule(function, steering, kinds, accepts, elementwise, takes_symbols)
        RULES.update(dict.fromkeys(ops, made))
        return function

    return register


def sizes_from(function: Callable[..., Any], *arguments: Any) -> Any:
    """For reading a steering operand, which may be a symbol."""
    return unpacked(derived(function, *arguments))


def check_size(shape: Sizes, dtype: DType) -> None:
    """The request may be within the limit, and only its padding not. The CPU can tell."""
    if math.prod(shape) * dtype.itemsize > limits.max_tensor_bytes:
        raise TooLarge(f"a tensor of shape {list(shape)} is larger than max_tensor_bytes")
    limits.check_allocation(shape, dtype)


def _upload(array: Array, stream: Stream) -> Memory:
    return stream.gpu.constant(array, stream)


def flattened(launches: Sequence[Any]) -> list[Launch]:
    return [x for each in launches for x in (flattened(each) if type(each) is list else [each])]


def _unplaced(shape: Sizes, dtype: DType, storage: DType) -> Value:
    narrow = None if storage == dtype else storage
    return whole(Buffer(math.prod(shape) * storage.itemsize, storage=narrow), dtype, shape)


class Trace:
    """Where a method takes `storage`, that is the value's own dtype, or 16 bits for float32."""

    def __init__(
        self,
        stream: Any,
        may_wait: Any,
        precision: str,
        weights: Mapping[int, dict[Hashable, Value]],
        narrow: Collection[Tensor] = (),
    ) -> None:
        """`stream` and `may_wait`, for a library's plan, are symbols: a replay has its own.
        `weights` has, by the `id` of each of the graph's constants, its forms on this GPU.
        `narrow` has the tensors that lie in 16 bits if products take those."""
        self.stream, self.may_wait, self._gpu = stream, may_wait, current(stream).gpu
        self.precision, self._weights, self._narrow = precision, weights, narrow
        self.launches: list[Launch] = []  # a loop adds a list of lists
        self.flag = Buffer(4)
        self.provisional = False
        self.uploads: list[Buffer] = []  # of arrays that vary with the sizes
        self.shared: dict[Hashable, Any] = {}  # what one rule made, and its next use may want
        self._copies: dict[tuple[Value, DType], Value] = {}
        self._kernels: dict[Hashable, Runner] = {}
        self._dims: dict[Dim, int] = {}
        # Before Ampere, tensor cores know neither TF32 nor bfloat16.
        self.is_ampere = self._gpu.capability >= (8, 0)
        self._half = HALVES.get(precision) if self.is_ampere or precision == "float16" else None

    def kernel(self, node: Node) -> Runner:
        """The reference kernel. Nodes that are alike share it, and so their steps on the tape."""
        attrs = (id(x) if isinstance(x, np.ndarray) else repr(x) for x in node.attrs.values())
        key = (id(node.definition), node.dtypes, *node.attrs, *attrs)
        if key not in self._kernels:
            self._kernels[key] = bind(node)
        return self._kernels[key]

    def on_host(self, node: Node, *operands: Operand | Symbol) -> list[Any]:
        """Arrays, or symbols for them. Zeros stand for what is on the device."""
        arrays = [derived(blank, x.shape, x.dtype) if isinstance(x, Value) else x for x in operands]
        results = derived(self.kernel(node), *arrays)
        return [derived(operator.getitem, results, i) for i in range(len(node.outputs))]

    def shape_as(self, tensor: Tensor, shape: Sizes) -> Sizes:
        """Sizes that the graph knows to be fixed, or equal, become so on the tape, which then does
        not grow with the number of layers."""
        if tensor.shape is None or len(tensor.shape) != len(shape):
            return shape
        sizes = []
        for dim, size in zip(tensor.shape, shape, strict=True):
            known = dim if isinstance(dim, int) else self._dims.setdefault(dim, size)
            sizes.append(known if are_same((known,), (size,)) else size)
        return tuple(sizes)

    def varying(self, array: Any, tensor: Tensor | None = None) -> Operand:
        """Of an array that was made from shapes, or a symbol for one."""
        if not (isinstance(array, Symbol) and array.value.size):
            return pinned(array)
        shape, dtype = sizes_from(np.shape, array), array.value.dtype
        shape = self.shape_as(tensor, shape) if tensor else shape
        if math.prod(shape) == 1:
            return scalar(derived(np.squeeze, array), dtype).broadcast(shape)
        value = _unplaced(shape, dtype, dtype)
        value.buffer.resident = derived(_upload, array, self.stream)
        self.uploads.append(value.buffer)
        return value

    def repeat(self, start: int, stop: int, body: Callable[[int], object]) -> None:
        """Trace a loop's body once. It hands nothing on, except through memory."""

        def launches_of(index: int) -> list[Launch]:
            outer, self.launches = self.launches, []
            body(index)
            inner, self.launches = self.launches, outer
            return inner

        self.launches.append(repeated(start, stop, launches_of))

    def factor_storage(self, dtype: DType) -> DType:
        return self._half if dtype == FLOAT32 and self._half is not None else dtype

    def storage_for(self, tensor: Tensor) -> DType:
        return self.factor_storage(tensor.dtype) if tensor in self._narrow else tensor.dtype

    def result(self, node: Node, shape: Sizes) -> Value:
        return self.empty(shape, node.dtypes[0], self.storage_for(node.outputs[0]))

    def value(self, operand: Operand) -> Value:
        if isinstance(operand, Value):
            return operand
        if operand.size == 1:
            return scalar(operand.reshape(()), operand.dtype).broadcast(operand.shape)
        return self.uploaded(operand, operand.dtype)

    def uploaded(
        self, array: Array, storage: DType, arrange: Callable[[Array], Array] = np.asarray
    ) -> Value:
        """`arrange` must be equal from trace to trace."""
        forms = self._weights.get(id(array), {})
        if (storage, arrange) not in forms:
            arranged = arrange(array).astype(storage, copy=False)
            value = _unplaced(arranged.shape, array.dtype, storage)
            value.buffer.resident = _upload(arranged, current(self.stream))
            forms[storage, arrange] = value
        return forms[storage, arrange]

    def empty(self, shape: Sizes, dtype: DType, storage: DType | None = None) -> Value:
        if math.prod(shape) > MAX_INDEX:
            raise TooLarge(f"a tensor of shape {list(shape)} is too large for one kernel")
        derived(check_size, shape, dtype)
        return _unplaced(shape, dtype, dtype if storage is None else storage)

    def store(self, target: Value, value: Value, inner: int = 0, lanes: int = 0) -> Value:
        kernel = write_kernel(self.flag, target, cast(value, target.dtype), inner, lanes)
        self.launches.append(KernelLaunch(self._gpu.function(kernel.source), kernel))
        return target

    def dense(self, operand: Operand, storage: DType | None = None) -> Value:
        """With no `storage`, a value that is in memory keeps its own."""
        if storage is None:
            is_stored = isinstance(operand, Value) and operand.is_stored
            storage = operand.storage if is_stored else operand.dtype  # type: ignore[union-attr]
        if not isinstance(operand, Value):
            return self.uploaded(operand, storage)
        if operand.is_dense and operand.storage == storage:
            return operand
        if (operand, storage) not in self._copies:
            copy = self.empty(operand.shape, operand.dtype, storage)
            self._copies[operand, storage] = self.store(copy, operand)
        return self._copies[operand, storage]

    def stored(self, operand: Operand, storage: DType | None = None) -> Value:
        """In memory, with any strides. `storage` is for one that is not there yet."""
        is_stored = isinstance(operand, Value) and operand.is_stored
        return self.value(operand) if is_stored else self.dense(operand, storage)

    def bounded(self, value: Value) -> Value:
        return self.dense(value) if value.term.weight > _MAX_WEIGHT else value

    def reshape(
        self, operand: Operand, shape: Sequence[int], storage: DType | None = None
    ) -> Value:
        """`storage` is for a copy, if it takes one."""
        value = self.value(operand)
        require(math.prod(shape) == value.size)
        result = value.reshaped(tuple(shape)) or self.dense(value, storage).reshaped(tuple(shape))
        assert result
        return result
