"""The matrices of `tf.linalg.sparse`: variants that hold one sparse matrix, or a batch."""

import math
from dataclasses import dataclass, replace

import numpy as np

from engine import dtypes
from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation
from engine.ops.arguments import of_rank, scalar, zeros
from engine.ops.registry import op
from engine.ops.sparse.math import sparse_dense_matmul
from engine.ops.sparse.tensor import Sparse, check_bounds, check_sparse, group, positions_in_runs


@dataclass(frozen=True, eq=False)
class Matrices:
    """The entries are in the order of their lines: rows, numbered through the whole batch."""

    lines: Array
    columns: Array
    values: Array
    shape: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.shape[:-2])

    def places(self) -> tuple[Array, Array]:
        """Each entry's matrix and row."""
        return np.divmod(self.lines, max(self.shape[-2], 1))

    def member(self, index: int) -> "Matrices":
        first = index * self.shape[-2]
        part = slice(*self.lines.searchsorted([first, first + self.shape[-2]]))
        return Matrices(
            self.lines[part] - first, self.columns[part], self.values[part], self.shape[-2:]
        )

    def conjugated(self) -> "Matrices":
        return replace(self, values=self.values.conj())

    def transposed(self) -> "Matrices":
        *batch, height, width = self.shape
        members, rows = self.places()
        lines = members * width + self.columns
        order = lines.argsort(kind="stable")
        shape = _checked((*batch, width, height))
        return Matrices(lines[order], rows[order], self.values[order], shape)

    def as_variant(self) -> Array:
        return np.array(self, object)


def matrices_in(variant: Array, dtype: DType | None = None) -> Matrices:
    held = scalar(variant, "The sparse matrix")
    if not isinstance(held, Matrices):
        raise InvalidInput("The variant does not hold a sparse matrix.")
    if dtype is not None and held.values.dtype != dtype:
        found = dtypes.name(held.values.dtype)
        raise InvalidInput(f"The sparse matrix holds {found}, not {dtypes.name(dtype)}.")
    return held


def _checked(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) not in (2, 3) or not all(shape[:-2]):
        raise InvalidInput(f"Shape {shape} is neither a matrix nor a batch that holds one.")
    check_allocation((*shape[:-2], shape[-2] + 1), np.int32)  # TensorFlow's row pointers
    if shape[-1] >= 2**31:
        raise InvalidInput(f"Shape {shape} has more columns than int32 can number.")
    return shape


@op("SparseTensorToCSRSparseMatrix")
def from_sparse(indices: Array, values: Array, dense_shape: Array) -> Array:
    """Like TensorFlow, this trusts the order of the entries, and only counts each row's."""
    check_sparse(indices, values, dense_shape)
    shape = _checked(tuple(dense_shape.tolist()))
    check_bounds(indices, shape)
    lines = indices[:, -2] + indices[:, :-2].sum(1) * shape[-2]
    return Matrices(np.sort(lines), indices[:, -1], values, shape).as_variant()


@op("DenseToCSRSparseMatrix")
def from_dense(dense: Array, indices: Array) -> Array:
    if of_rank(indices, 2, "indices").shape[1] != dense.ndim:
        raise InvalidInput(f"Indices of shape {indices.shape} do not fit shape {dense.shape}.")
    check_bounds(indices, dense.shape)
    return from_sparse(indices, dense[tuple(indices.T)], np.array(dense.shape))


@op("CSRSparseMatrixToSparseTensor")
def to_sparse(variant: Array, *, type: DType) -> Sparse:
    held = matrices_in(variant, type)
    indices = np.stack([*held.places(), held.columns][-len(held.shape) :], 1)
    return indices, held.values, np.array(held.shape)


@op("CSRSparseMatrixToDense")
def to_dense(variant: Array, *, type: DType) -> Array:
    held = matrices_in(variant, type)
    dense = zeros(held.shape, type)
    dense.reshape(-1)[held.lines * held.shape[-1] + held.columns] = held.values
    return dense


@op("CSRSparseMatrixComponents")
def components(variant: Array, index: Array, *, type: DType) -> tuple[Array, Array, Array]:
    held = matrices_in(variant, type)
    if not 0 <= scalar(index, "index") < held.count:
        raise InvalidInput(f"index is {index}, but the batch holds {held.count} matrices.")
    one = held.member(int(index))
    return one.lines.searchsorted(np.arange(one.shape[0] + 1)), one.columns, one.values


@op("SparseMatrixNNZ")
def count_entries(variant: Array) -> Array:
    held = matrices_in(variant)
    return np.bincount(held.places()[0], minlength=held.count).reshape(held.shape[:-2])


@op("SparseMatrixTranspose")
def transpose(variant: Array, *, conjugate: bool, type: DType) -> Array:
    return _operand(variant, type, not conjugate, conjugate).as_variant()


@op("VariantConj", schema="")
def conjugate(variant: Array) -> Array:
    return matrices_in(variant).conjugated().as_variant()


def _check_flags(transpose: bool, adjoint: bool) -> None:
    if transpose and adjoint:
        raise InvalidInput("An operand may be transposed or adjoint, but not both.")


def _operand(variant: Array, dtype: DType, transpose: bool, adjoint: bool) -> Matrices:
    _check_flags(transpose, adjoint)
    held = matrices_in(variant, dtype)
    if adjoint:
        return held.transposed().conjugated()
    return held.transposed() if transpose else held


@op("SparseMatrixMatMul")
def times_dense(
    variant: Array,
    dense: Array,
    *,
    transpose_a: bool,
    transpose_b: bool,
    adjoint_a: bool,
    adjoint_b: bool,
    transpose_output: bool,
    conjugate_output: bool,
) -> Array:
    left = _operand(variant, dense.dtype, transpose_a, adjoint_a)
    _check_flags(transpose_b, adjoint_b)
    if transpose_b or adjoint_b:
        dense = dense.conj().mT if adjoint_b else dense.mT
    *batch, height, inner = left.shape
    if dense.shape[:-1] != (*batch, inner):
        raise InvalidInput(f"Cannot multiply shapes {left.shape} and {dense.shape}.")
    # A batch is one matrix, with its members along the diagonal.
    indices = np.stack([left.lines, left.places()[0] * inner + left.columns], 1)
    shape = left.count * np.array([height, inner])
    stacked = dense.reshape(shape[1], dense.shape[-1])
    product = sparse_dense_matmul(
        indices, left.values, shape, stacked, adjoint_a=False, adjoint_b=False
    ).reshape(*batch, height, dense.shape[-1])
    product = product.mT if transpose_output else product
    return product.conj() if conjugate_output else product


def _repeated(held: Matrices, count: int) -> Matrices:
    if held.count == count:
        return held
    check_allocation((count, len(held.lines)), np.int64)
    shape = _checked((count, *held.shape[-2:]))
    lines = np.arange(count)[:, None] * shape[1] + held.lines
    return Matrices(lines.ravel(), np.tile(held.columns, count), np.tile(held.values, count), shape)


@op("SparseMatrixSparseMatMul")
def times_sparse(
    a: Array,
    b: Array,
    *,
    type: DType,
    transpose_a: bool,
    transpose_b: bool,
    adjoint_a: bool,
    adjoint_b: bool,
) -> Array:
    """Entries that cancel stay in the product, as zeros."""
    left = _operand(a, type, transpose_a, adjoint_a)
    right = _operand(b, type, transpose_b, adjoint_b)
    count = max(left.count, right.count)
    if (
        len(left.shape) != len(right.shape)
        or left.shape[-1] != right.shape[-2]
        or {left.count, right.count} - {1, count}
    ):
        raise InvalidInput(f"Cannot multiply shapes {left.shape} and {right.shape}.")
    left, right = _repeated(left, count), _repeated(right, count)
    wanted = left.places()[0] * right.shape[-2] + left.columns
    starts = right.lines.searchsorted(wanted)
    lengths = right.lines.searchsorted(wanted, "right") - starts
    check_allocation((lengths.sum(), 2), np.int64)
    partners = starts.repeat(lengths) + positions_in_runs(lengths)
    indices = np.stack([left.lines.repeat(lengths), right.columns[partners]], 1)
    order, firsts = group(indices)
    terms = left.values.repeat(lengths) * right.values[partners]
    lines, columns = indices[order[firsts]].T
    shape = (*left.shape[:-1], right.shape[-1])
    return Matrices(lines, columns, np.add.reduceat(terms[order], firsts), shape).as_variant()
