"""Matrix products and Einstein summation."""

import math
import string
from collections.abc import Sequence

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.operands import check_min_rank, check_rank, widen
from engine.ops.registry import op


def matrix_product(a: Array, b: Array) -> Array:
    if a.shape[-1] != b.shape[-2]:
        raise InvalidInput(f"Matrices of shapes {a.shape} and {b.shape} cannot be multiplied.")
    batch = a.shape[:-2] if b.ndim == 2 else np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = check_allocation((*batch, a.shape[-2], b.shape[-1]), a.dtype)
    if b.ndim == 2 and a.ndim > 2:  # one large product is faster than many small ones
        return (a.reshape(math.prod(a.shape[:-1]), a.shape[-1]) @ b).reshape(shape)
    return a @ b


def adjoint_of(matrices: Array) -> Array:
    return (matrices.conj() if matrices.dtype.kind == "c" else matrices).mT


@op("MatMul", "SparseMatMul")
def mat_mul(a: Array, b: Array, *, transpose_a: bool, transpose_b: bool) -> Array:
    check_rank(a, 2, "The left matrix")
    check_rank(b, 2, "The right matrix")
    return matrix_product(widen(a.T if transpose_a else a), widen(b.T if transpose_b else b))


@op("BatchMatMulV2", "BatchMatMulV3")
def batch_mat_mul(
    x: Array, y: Array, *, adj_x: bool, adj_y: bool, Tout: DType | None = None
) -> Array:
    check_min_rank(x, 2, "The left input")
    check_min_rank(y, 2, "The right input")
    if Tout is not None:
        x, y = x.astype(Tout, copy=False), y.astype(Tout, copy=False)
    return matrix_product(
        widen(adjoint_of(x) if adj_x else x), widen(adjoint_of(y) if adj_y else y)
    )


@op("BatchMatMul")
def batch_mat_mul_without_broadcast(x: Array, y: Array, *, adj_x: bool, adj_y: bool) -> Array:
    if x.shape[:-2] != y.shape[:-2]:
        raise InvalidInput(f"Shapes {x.shape} and {y.shape} must have the same batch axes.")
    return batch_mat_mul(x, y, adj_x=adj_x, adj_y=adj_y)


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The labels of each input's axes and of the output's.

    An ellipsis becomes letters that the equation does not use. Only their axes may broadcast.
    """
    left, arrow, output = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if not arrow or len(terms) != len(ranks):
        raise InvalidInput(f"Equation {equation!r} needs an arrow and {len(ranks)} inputs.")
    unnamed = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    for term, rank, count in zip(terms, ranks, unnamed, strict=True):
        if count < 0 or (count and "..." not in term):
            raise InvalidInput(f"{term!r} in {equation!r} does not fit an input of rank {rank}.")
    spare = "".join(c for c in string.ascii_letters if c not in equation)[: max(unnamed)]
    if len(spare) < max(unnamed):
        raise InvalidInput(f"Equation {equation!r} has more than 52 axes.")
    if spare and "..." not in output:
        raise InvalidInput(f"The output of {equation!r} needs an ellipsis for {len(spare)} axes.")
    inputs = [
        term.replace("...", spare[len(spare) - count :], 1)
        for term, count in zip(terms, unnamed, strict=True)
    ]
    output = output.replace("...", spare, 1)
    if "." in "".join(inputs) or not set(output) <= set("".join(inputs)):
        raise InvalidInput(f"Equation {equation!r} has a stray dot or output label.")
    return inputs, output


@op("Einsum")
def einsum(inputs: list[Array], *, equation: str) -> Array:
    terms, output = parse_equation(equation, [x.ndim for x in inputs])
    sizes = _label_sizes(inputs, terms, equation)
    shape = check_allocation((sizes[label] for label in output), inputs[0].dtype)
    distinct = "".join(dict.fromkeys(output))
    result, labels = widen(inputs[0]), terms[0]
    if len(inputs) == 2:
        result, labels = _contract(result, labels, widen(inputs[1]), terms[1], distinct, sizes)
    result = _relabel(result, labels, distinct)
    if distinct == output:
        return result
    inflated = np.zeros(shape, result.dtype)  # a repeated output label stands for a diagonal
    _relabel(inflated, output, distinct)[...] = result
    return inflated


def _label_sizes(inputs: list[Array], terms: list[str], equation: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, term in zip(inputs, terms, strict=True):
        for label, size in zip(term, x.shape, strict=True):
            known = sizes.setdefault(label, size)
            if known != size and (label in equation or 1 not in (known, size)):
                shapes = " and ".join(str(x.shape) for x in inputs)
                raise InvalidInput(f"Shapes {shapes} do not fit {equation!r}: {known} != {size}.")
            sizes[label] = size if known == 1 else known
    return sizes


def _relabel(x: Array, labels: str, wanted: str) -> Array:
    """Take diagonals, sum over the labels that are not wanted, and transpose."""
    return np.einsum(x, [labels.index(c) for c in labels], [labels.index(c) for c in wanted])


def _contract(
    a: Array, a_labels: str, b: Array, b_labels: str, output: str, sizes: dict[str, int]
) -> tuple[Array, str]:
    """One batched matrix product, so that BLAS does the work."""
    shared = [c for c in dict.fromkeys(a_labels) if c in b_labels]
    batch = "".join(c for c in shared if c in output)
    summed = "".join(c for c in shared if c not in output)
    rows = "".join(c for c in output if c not in b_labels)
    columns = "".join(c for c in output if c not in a_labels)

    def matrices(x: Array, labels: str, first: str, second: str) -> Array:
        x = _relabel(x, labels, batch + first + second)
        merged = [math.prod(sizes[c] for c in group) for group in (first, second)]
        return x.reshape(*x.shape[: len(batch)], *merged)

    product = matrices(a, a_labels, rows, summed) @ matrices(b, b_labels, summed, columns)
    labels = batch + rows + columns
    return product.reshape([sizes[c] for c in labels]), labels
