"""Matrix products, and dense layers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from engine.backends.cuda import blas_lt, dnn
from engine.backends.cuda.blas import Product, layout_of
from engine.backends.cuda.dnn_graphs import Problem
from engine.backends.cuda.errors import LibraryError
from engine.backends.cuda.fusion import DENSE, PROJECTIONS
from engine.backends.cuda.handles import Handles
from engine.backends.cuda.layouts import Sizes, broadcast_shapes
from engine.backends.cuda.rules.elementwise import activated, add
from engine.backends.cuda.tape import derived, or_none
from engine.backends.cuda.trace import Operand, Trace, rule
from engine.backends.cuda.values import (
    FLOAT32,
    INT64,
    Buffer,
    Value,
    addresses,
    coordinates,
    formula,
)
from engine.dtypes import Array, DType
from engine.ir.decline import require
from engine.ir.graph import Node


@dataclass(frozen=True)
class Epilogue:
    """What is left of a layer after its product: `activation(product + bias + addend)`."""

    storage: DType  # of the result
    bias: Value | None = None  # for each place on the last axis
    addend: Value | None = None
    activation: str = "Affine"

    def applied(self, product: Value) -> Value:
        for term in filter(None, (self.bias, self.addend)):
            product = add(product, term)
        return activated(self.activation, product)


def epilogue_of(t: Trace, node: Node, rest: Sequence[Operand]) -> Epilogue:
    """`rest` is what follows the core's operands. The addend may have any shape of its size."""
    storage = t.storage_for(node.outputs[0])
    if "core" not in node.attrs:
        return Epilogue(storage)
    bias = t.dense(rest[0], storage) if node.attrs["has_bias"] else None
    addend = t.value(rest[-1]) if node.attrs["has_addend"] else None
    return Epilogue(storage, bias, addend, node.attrs["activation"])


def _planned(problem: Problem, stream: Handles, may_wait: bool) -> dnn.Plan | None:
    if not (may_wait or dnn.is_planned(problem, stream)):
        raise LibraryError("cuDNN has not been asked yet")
    return dnn.plan_for(problem, stream)


def cudnn_plan(t: Trace, problem: Problem) -> dnn.Plan | None:
    try:
        return or_none(derived(_planned, problem, t.stream, t.may_wait))
    except dnn.PassingFailure:
        t.provisional = True
        return None


def run_cudnn(t: Trace, plan: dnn.Plan, *values: Value | None) -> None:
    given = [value for value in values if value]
    size = derived(max, derived(getattr, plan, "workspace_size"), 1)
    t.launches.append(dnn.Execution(plan, given, Buffer(size)))


def _takes_tf32(t: Trace) -> bool:
    return t.precision != "float32" and t.is_ampere


def _in_memory(t: Trace, factor: Value, storage: DType) -> Value:
    return factor if factor.is_stored and factor.storage == storage else t.dense(factor, storage)


def multiply(
    t: Trace, left: Value, right: Value, result: Value, storage: DType | None = None
) -> None:
    """The factors broadcast to the result's leading axes. `storage` is theirs."""
    storage = t.factor_storage(left.dtype) if storage is None else storage
    leading = result.shape[:-2]
    values = [
        _in_memory(t, factor, storage).broadcast((*leading, *factor.shape[-2:]))
        for factor in (left, right)
    ]

    def flat(value: Value) -> Value | None:
        merged = value.reshaped((math.prod(leading), *value.shape[-2:]))
        return merged if merged and layout_of(merged) else None

    layout = layout_of(result)
    is_writable = layout is not None and not layout.transposed
    is_scattered = not all(map(flat, (*values, result)))
    if is_writable and is_scattered and all(map(_has_aligned_matrices, (*values, result))):
        table = _addresses_of_matrices(t, *values, result)
        t.launches.append(Product(values[0], values[1], result, _takes_tf32(t), table))
        return
    in_place = flat(result) if is_writable else None
    target = in_place or flat(t.empty(result.shape, result.dtype, result.storage))
    first, second = (flat(value) or flat(t.dense(value)) for value in values)
    assert first and second and target
    t.launches.append(Product(first, second, target, _takes_tf32(t)))
    if not in_place:
        t.store(result, t.reshape(target, result.shape))


def _has_aligned_matrices(value: Value) -> bool:
    steps = value.position.strides[:-2]
    return bool(layout_of(value)) and all(s * value.storage.itemsize % 16 == 0 for s in steps)


def _addresses_of_matrices(t: Trace, *values: Value) -> Value:
    """With these, cuBLAS reads and writes heads where they lie, between the steps."""
    corners = [addresses(value.axes_moved((-2, -1), (0, 1)).row(0).row(0)) for value in values]
    shape = (len(values), *corners[0].shape)
    code = "{0} == 0 ? {1} : {0} == 1 ? {2} : {3}"
    return t.dense(formula(code, coordinates(shape, 0), *corners, dtype=INT64))


def affine(t: Trace, x: Value, matrix: Value, epilogue: Epilogue) -> Value:
    """A layer over the last axis of `x`, as one product however many other axes there are."""
    require(x.ndim >= 2 and x.shape[-1] == matrix.shape[0])
    storage, shape = matrix.storage, (*x.shape[:-1], matrix.shape[1])
    rows = x.size // x.shape[-1]
    left = _in_memory(t, x, storage).reshaped((rows, x.shape[-1]))
    if not (left and layout_of(left)):
        left = t.reshape(t.dense(x, storage), (rows, x.shape[-1]))
    result = t.empty((rows, shape[-1]), x.dtype, epilogue.storage)
    if epilogue.addend:
        epilogue = replace(epilogue, addend=t.reshape(epilogue.addend, shape))
    rest = _by_cublas_lt(t, left, matrix, result, epilogue)
    if rest is None:
        multiply(t, left, matrix, result, storage)
    return (rest or epilogue).applied(t.reshape(result, shape))


def _by_cublas_lt(
    t: Trace, left: Value, right: Value, result: Value, epilogue: Epilogue
) -> Epilogue | None:
    """What it leaves undone, or None if it does nothing."""
    addend, activation = epilogue.addend, epilogue.activation
    if addend and not (addend.is_dense and addend.storage == result.storage):
        addend, activation = None, "Affine"  # a copy would cost what the sum does
    # Its manual does not say that a NaN passes through ReLU, and its GELU is less exact than ours.
    if activation not in blas_lt.EPILOGUES or left.storage == FLOAT32:
        activation = "Affine"
    if not (epilogue.bias or addend or activation != "Affine") or not layout_of(right):
        return None
    summand = addend and t.reshape(addend, result.shape)
    operands = blas_lt.Operands(left, right, epilogue.bias, summand, result)
    problem = operands.problem(activation, _takes_tf32(t))
    plan = or_none(derived(blas_lt.plan_for, problem, epilogue.bias, t.stream))
    if plan is None:
        return None
    t.launches.append(blas_lt.FusedProduct(plan, operands))
    undone = epilogue.activation if activation == "Affine" else "Affine"
    return Epilogue(epilogue.storage, None, None if addend else epilogue.addend, undone)


def _factor(t: Trace, operand: Operand, transposed: bool) -> Value:
    require(operand.ndim >= 2)
    if not isinstance(operand, Value):
        operand = t.dense(operand, t.factor_storage(operand.dtype))
    return operand.axes_moved(-1, -2) if transposed else operand


def _has_one_dtype(node: Node) -> bool:
    return len({tensor.dtype for tensor in (*node.inputs, *node.outputs)}) == 1


@rule("Dot", kinds="f", accepts=_has_one_dtype)
def matrix_product(t: Trace, node: Node, a: Operand, b: Operand) -> Value:
    flip_left, flip_right = node.attrs["transposes"]
    left, right = _factor(t, a, flip_left), _factor(t, b, flip_right)
    require(left.shape[-1] == right.shape[-2])
    require(node.attrs["broadcasts"] or a.shape[:-2] == b.shape[:-2])
    if right.ndim == 2:
        matrix = _in_memory(t, right, t.factor_storage(right.dtype))
        return affine(t, left, matrix, epilogue_of(t, node, ()))
    batch: Sizes = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    result = t.result(node, (*batch, left.shape[-2], right.shape[-1]))
    multiply(t, left, right, result)
    return result


@rule(DENSE.name)
def dense_layer(t: Trace, node: Node, x: Operand, matrix: Array, *rest: Operand) -> Value:
    weights = _factor(t, matrix, node.attrs["core"].attrs["transposes"][1])
    return affine(t, t.value(x), weights, epilogue_of(t, node, rest))


class _SideBySide:
    """Arranges the first of some constants as all of them, joined along the last axis."""

    def __init__(self, arrays: Sequence[Array]) -> None:
        self._arrays, self._key = arrays, tuple(map(id, arrays))

    def __call__(self, _first: Array) -> Array:
        return np.concatenate(self._arrays, -1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SideBySide) and other._key == self._key

    def __hash__(self) -> int:
        return hash(self._key)


@rule(PROJECTIONS.name)
def projections(t: Trace, node: Node, x: Operand, *constants: Array) -> list[Value]:
    matrices, biases = constants[: len(node.outputs)], constants[len(node.outputs) :]
    require(len({len(matrix) for matrix in matrices}) == 1)
    storage = max(map(t.storage_for, node.outputs), key=lambda dtype: dtype.itemsize)
    matrix = t.uploaded(matrices[0], t.factor_storage(x.dtype), _SideBySide(matrices))
    bias = t.uploaded(biases[0], storage, _SideBySide(biases))
    joined = t.stored(affine(t, t.value(x), matrix, Epilogue(storage, bias)), storage)
    widths = [len(each) for each in biases]
    starts = accumulate(widths, initial=0)
    return [joined.part(x.ndim - 1, *span) for span in zip(starts, widths, strict=False)]
