"""Lowers nodes to ONNX. A rule raises Decline for whatever it cannot match TensorFlow on."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from engine import dtypes
from engine.backends.cpu.onnx_graph import OnnxNode, Value
from engine.backends.cpu.runtime import ELEMENT_TYPES, has_kernel
from engine.backends.cpu.size_check import Allocation, Requirement
from engine.dtypes import BFLOAT16, DType
from engine.ir.decline import Decline, require
from engine.ir.dims import Shape
from engine.ir.facts import shape
from engine.ir.graph import Node, Tensor

BOOL, INT32, INT64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
Operand = Value | Tensor | None
_Rule = TypeVar("_Rule", bound=Callable[..., Any])
RULES: dict[str, Callable[["Lowering", Node], Value | Sequence[Value]]] = {}


def lowers(*ops: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


class Lowering:
    """Half-precision tensors are computed in float32 and rounded after each node, as in
    TensorFlow's CPU kernels, so rules never see them."""

    def __init__(self, is_dry_run: bool = False) -> None:
        self.is_dry_run = is_dry_run  # only to see whether rules decline, so weights need no work
        self.nodes: list[OnnxNode] = []
        self.stored: dict[Tensor, Value] = {}  # in each tensor's own dtype
        self.refusals: list[Value] = []
        self.requirements: list[Requirement] = []
        self.working: list[Allocation] = []  # large tensors that are none of the nodes' outputs

    def lower(self, node: Node) -> None:
        for dtype in node.dtypes:
            require(dtype in ELEMENT_TYPES, f"the back end has no {dtypes.name(dtype)} tensors")
        if any(tensor.dtype == BFLOAT16 for tensor in (*node.inputs, *node.outputs)):
            require(node.op in ("Cast", "Gather"), "the back end has no bfloat16 arithmetic")
        results = RULES[node.op](self, node)
        self.provide(node, [results] if isinstance(results, Value) else results)

    def applied(self, node: Node, value: Value) -> Value:
        """`node`, which has one output, on another value in place of its first input."""
        source = node.inputs[0]
        own, self.stored[source] = self.stored[source], value
        try:
            result = RULES[node.op](self, node)
            assert isinstance(result, Value)
            return result
        finally:
            self.stored[source] = own

    def provide(self, node: Node, results: Sequence[Value]) -> None:
        for tensor, value in zip(node.outputs, results, strict=True):
            self.stored[tensor] = self.cast(value, tensor.dtype)

    def raw(self, tensor: Tensor) -> Value:
        if tensor.dtype not in ELEMENT_TYPES:
            raise Decline(f"the back end has no {dtypes.name(tensor.dtype)} tensors")
        if tensor not in self.stored:
            self.stored[tensor] = Value(tensor.dtype, tensor.value)
        return self.stored[tensor]

    def available(self, tensor: Tensor) -> Value:
        """For a tensor further back than a node's inputs, which may lie outside the region."""
        if not tensor.is_constant and tensor not in self.stored:
            raise Decline
        return self.value(tensor)

    def value(self, operand: Value | Tensor) -> Value:
        if isinstance(operand, Value):
            return operand
        value = self.raw(operand)
        return self.cast(value, FLOAT32) if value.dtype == FLOAT16 else value

    def constant(self, array: Any, dtype: DTypeLike | None = None) -> Value:
        with np.errstate(all="ignore"):
            array = np.asarray(array, dtype)
        array = array.astype(FLOAT32) if array.dtype == FLOAT16 else array
        return Value(array.dtype, array)

    def ints(self, numbers: Any) -> Value:
        return self.constant(numbers, INT64)

    def like(self, number: Any, other: Value | Tensor) -> Value:
        return self.constant(number, FLOAT32 if other.dtype == FLOAT16 else other.dtype)

    def cast(self, operand: Value | Tensor, dtype: DType) -> Value:
        value = self.value(operand)
        if value.dtype == dtype:
            return value
        if value.constant is not None:
            with np.errstate(all="ignore"):
                return Value(dtype, value.constant.astype(dtype))
        return self.op("Cast", value, dtype=dtype, to=ELEMENT_TYPES[dtype][0])

    def op(self, op: str, *inputs: Operand, dtype: DType | None = None, **attrs: Any) -> Value:
        """Add a node with one output, whose dtype is by default that of its data."""
        return self.ops(op, inputs, [dtype], **attrs)[0]

    def ops(
        self, op: str, inputs: Sequence[Operand], results: Sequence[DType | None], **attrs: Any
    ) -> list[Value]:
        values = [None if operand is None else self.value(operand) for operand in inputs]
        data = values[1 if op == "Where" else 0]
        if data is None or not has_kernel(op, data.dtype):
            raise Decline(f"ONNX Runtime has no {op} for this dtype")
        outputs = [Value(data.dtype if dtype is None else dtype) for dtype in results]
        self.nodes.append(OnnxNode(op, values, outputs, attrs))
        return outputs

    def test(self, op: str, *inputs: Operand, **attrs: Any) -> Value:
        return self.op(op, *inputs, dtype=BOOL, **attrs)

    def where(self, condition: Operand, then: Value | Tensor, otherwise: Value | Tensor) -> Value:
        if then.dtype != BOOL:
            return self.op("Where", condition, then, otherwise)
        narrow = np.dtype(np.uint8)
        chosen = self.op("Where", condition, self.cast(then, narrow), self.cast(otherwise, narrow))
        return self.cast(chosen, BOOL)

    def shape_of(self, operand: Value | Tensor, start: int = 0, end: int | None = None) -> Value:
        if isinstance(operand, Tensor) and operand.shape is not None:
            sizes = operand.shape[start:end]
            if all(isinstance(size, int) for size in sizes):
                return self.ints(sizes)
        source = self.raw(operand) if isinstance(operand, Tensor) else operand
        bounds = {"start": start} if end is None else {"start": start, "end": end}
        return self.op("Shape", source, dtype=INT64, **bounds)

    def join(self, *vectors: Value | Sequence[int]) -> Value:
        parts = [part if isinstance(part, Value) else self.ints(part) for part in vectors]
        if all(part.constant is not None for part in parts):
            return self.ints(np.concatenate([part.constant for part in parts]))
        return self.op("Concat", *parts, axis=0)

    def reshape(self, operand: Value | Tensor, target: Value | Sequence[int]) -> Value:
        return self.op("Reshape", operand, self.join(target), allowzero=1)

    def transpose(self, operand: Value | Tensor, order: Sequence[int]) -> Value:
        value = self.value(operand)
        if list(order) == sorted(order):
            return value
        if value.constant is not None:
            return self.constant(value.constant.transpose(order))
        return self.op("Transpose", value, perm=list(order))

    def along(self, op: str, operand: Value | Tensor, axes: Sequence[int], **attrs: Any) -> Value:
        """Squeeze, Unsqueeze or a reduction. ONNX would take no axes to mean all of them."""
        return self.op(op, operand, self.ints(axes), **attrs) if axes else self.value(operand)

    def slice(self, operand: Value | Tensor, axis: int, start: int, stop: int) -> Value:
        return self.op("Slice", operand, *map(self.ints, ([start], [stop], [axis])))

    def reverse(self, operand: Value | Tensor, axes: Sequence[int]) -> Value:
        backwards, start = self.ints([-1] * len(axes)), self.ints([-(2**63)] * len(axes))
        return self.op("Slice", operand, backwards, start, self.ints(axes), backwards)

    def refuse_if(self, condition: Value) -> None:
        """Hand the call to the reference kernels if any element of `condition` is true.

        The run goes on first, so this is only for what leaves every shape as it was inferred.
        """
        self.refusals.append(self.op("ReduceMax", self.cast(condition, INT32), keepdims=0))

    def stop_if(self, condition: Value, integers: Value) -> Value:
        """`integers`, unless any element of `condition` is true: then the run fails here."""
        index = self.op("ReduceMax", self.cast(condition, INT32), keepdims=0)
        return self.op("Add", integers, self.op("Gather", self.like([0], integers), index))

    def require_shapes(self, holds: Callable[..., bool], *shapes: Shape) -> None:
        """Checked before the run. Each size must be a number, or a size of some tensor."""
        if not all(isinstance(size, int) for sizes in shapes for size in sizes):
            self.requirements.append(Requirement(holds, shapes))
        elif not holds(*shapes):
            raise Decline

    def require_equal(self, left: Value, right: Value) -> None:
        self.refuse_if(self.op("Not", self.test("Equal", left, right)))

    def require_not_negative(self, value: Value) -> None:
        if value.constant is None:
            self.refuse_if(self.test("Less", value, self.like(0, value)))
        elif (value.constant < 0).any():
            raise Decline

    def require_same_sizes(self, left: Tensor, right: Tensor, axes: int | None = None) -> None:
        """For ops that do not broadcast, where ONNX's do. `axes` counts the leading ones."""
        first, second = shape(left)[:axes], shape(right)[:axes]
        if len(first) != len(second):
            raise Decline
        if first != second:
            self.require_shapes(operator.eq, first, second)
