"""Solutions of stacks of linear systems."""

from dataclasses import replace

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import rank, shape_of_least_rank
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.core.matmul import adjoint_of
from engine.ops.numeric.decompositions import without_nan
from engine.ops.operands import check_min_rank, check_rank, check_same_shapes, check_square, widen
from engine.ops.registry import op
from engine.ops.rules.rows import aligned, inner_axes
from engine.ops.rules.shapes import same_shape

_TRIANGLE_BLOCK = 32


def _check_system(matrix: Array, rhs: Array, rows_axis: int, broadcast: bool = False) -> None:
    check_min_rank(matrix, 2, "The matrix")
    check_min_rank(rhs, 2, "The right-hand side")
    if matrix.shape[rows_axis] != rhs.shape[-2] or not (
        broadcast or matrix.shape[:-2] == rhs.shape[:-2]
    ):
        raise InvalidInput(
            f"A system of shape {matrix.shape} and a right-hand side of shape {rhs.shape} "
            "differ in their equations or their batch axes."
        )


def _broadcast_rhs(matrix: Array, rhs: Array) -> Array:
    """A copy that a solver may work in."""
    batch = np.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    return np.broadcast_to(rhs, check_allocation((*batch, *rhs.shape[-2:]), rhs.dtype)).copy()


@op("MatrixInverse", shape=same_shape, rows=[inner_axes(2)])
@op("BatchMatrixInverse")
def inverse(matrix: Array, *, adjoint: bool) -> Array:
    check_square(matrix)
    return np.linalg.inv(widen(adjoint_of(matrix) if adjoint else matrix))


def _solve_shape(node: Node) -> Shape:
    matrix, sides = (shape_of_least_rank(tensor, 2) for tensor in node.inputs[:2])
    return (*dims.broadcast(matrix[:-2], sides[:-2]), matrix[-1], sides[-1])


def _solve_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    result_rank = rank(node.outputs[0])
    if states[0] is SHARED and rows_of(states, 1).axis == rank(node.inputs[1]) - 1:
        return replace(states[1], axis=result_rank - 1)  # each right-hand side has its solution
    rows = aligned(list(node.inputs[:2]), states[:2], result_rank)
    require(rows.axis < result_rank - 2 and set(states[2:]) <= {SHARED})
    require(node.op == "MatrixTriangularSolve" or states[0] == states[1])
    return rows


@op("MatrixSolve", shape=_solve_shape, rows=[_solve_rows])
@op("BatchMatrixSolve")
def solve(matrix: Array, rhs: Array, *, adjoint: bool) -> Array:
    check_square(matrix)
    _check_system(matrix, rhs, -2)
    return np.linalg.solve(adjoint_of(matrix) if adjoint else matrix, rhs) if rhs.size else rhs


@op("MatrixSolveLs", shape=_solve_shape, rows=[_solve_rows])
@op("BatchMatrixSolveLs")
def solve_least_squares(matrix: Array, rhs: Array, l2_regularizer: Array, *, fast: bool) -> Array:
    _check_system(matrix, rhs, -2)
    check_rank(l2_regularizer, 0, "l2_regularizer")
    if not l2_regularizer >= 0:
        raise InvalidInput(f"l2_regularizer must not be negative, but is {l2_regularizer}.")
    rows, columns = matrix.shape[-2:]
    shape = check_allocation((*rhs.shape[:-2], columns, rhs.shape[-1]), rhs.dtype)
    if not (matrix.size and rhs.size):
        return np.zeros(shape, rhs.dtype)
    if not fast:
        matrix, taint = without_nan(matrix)
        return np.linalg.pinv(matrix, min(rows, columns) * np.finfo(rhs.dtype).eps) @ rhs + taint
    adjoint = adjoint_of(matrix)
    gram = adjoint @ matrix if rows >= columns else matrix @ adjoint
    gram = gram + l2_regularizer * np.eye(min(rows, columns))
    if rows >= columns:
        return np.linalg.solve(gram, adjoint @ rhs)
    return adjoint @ np.linalg.solve(gram, rhs)


@op("MatrixTriangularSolve", shape=_solve_shape, rows=[_solve_rows])
@op("BatchMatrixTriangularSolve")
def triangular_solve(matrix: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    check_square(matrix)
    _check_system(matrix, rhs, -2, broadcast=True)
    matrix, solution = adjoint_of(matrix) if adjoint else matrix, _broadcast_rhs(matrix, rhs)
    step = -1 if lower != adjoint else 1  # reversed, a lower triangle is an upper one
    if solution.size:
        _substitute_back(matrix[..., ::step, ::step], solution[..., ::step, :])
    return solution


def _substitute_back(upper: Array, x: Array) -> None:
    """Solve in place, by halves, so that most of the work is matrix products."""
    size = upper.shape[-1]
    if size == 1:
        x /= upper
    elif size <= _TRIANGLE_BLOCK and upper.diagonal(0, -2, -1).all():
        x[...] = np.linalg.solve(np.triu(upper), x)
    else:
        half = size // 2
        _substitute_back(upper[..., half:, half:], x[..., half:, :])
        corner = np.ascontiguousarray(upper[..., :half, half:])
        x[..., :half, :] -= corner @ np.ascontiguousarray(x[..., half:, :])
        _substitute_back(upper[..., :half, :half], x[..., :half, :])


@op("BandedTriangularSolve")
def banded_triangular_solve(bands: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    _check_system(bands, rhs, -1, broadcast=True)
    count, size = bands.shape[-2:]
    if not (bands.size and rhs.size) or count > size:
        raise InvalidInput(f"Shapes {bands.shape} and {rhs.shape} are empty or have excess bands.")
    # Bring it to the lower form, in which bands[k, i] multiplies x[i - k] in equation i.
    if not lower:
        bands = bands[..., ::-1, ::-1]
    if adjoint:
        shifted = [np.roll(bands[..., k, :], -k, -1) for k in range(count)]
        bands = np.stack(shifted, -2)[..., ::-1].conj()
    solution = _broadcast_rhs(bands, rhs)
    x = solution[..., :: 1 if lower != adjoint else -1, :]
    for i in range(size):
        check_deadline()
        reach = min(i, count - 1)
        known = (bands[..., reach:0:-1, i, None] * x[..., i - reach : i, :]).sum(-2)
        x[..., i, :] = (x[..., i, :] - known) / bands[..., 0, i, None]
    return solution


@op("TridiagonalMatMul")
def tridiagonal_mat_mul(above: Array, main: Array, below: Array, rhs: Array) -> Array:
    check_same_shapes(above, main, below)
    _check_system(main, rhs, -1)
    if main.shape[-2] != 1:
        raise InvalidInput(f"Each diagonal must be one row, but has shape {main.shape}.")
    product = main.mT * rhs
    product[..., :-1, :] += above.mT[..., :-1, :] * rhs[..., 1:, :]
    product[..., 1:, :] += below.mT[..., 1:, :] * rhs[..., :-1, :]
    return product


@op("TridiagonalSolve")
def tridiagonal_solve(
    diagonals: Array, rhs: Array, *, partial_pivoting: bool, perturb_singular: bool
) -> Array:
    _check_system(diagonals, rhs, -1)
    if diagonals.shape[-2] != 3:
        raise InvalidInput(f"There must be three diagonals, but the shape is {diagonals.shape}.")
    if not rhs.size:
        return rhs
    # Equation i is rows[i]: its coefficients from the first nonzero one on, then its right side.
    rows = np.moveaxis(np.concatenate([diagonals.mT[..., ::-1], rhs], -1), -2, 0).copy()
    rows[-1, ..., 2] = 0
    _drop_first_coefficient(rows[0])
    for i in range(len(rows) - 1):
        check_deadline()
        if partial_pivoting:
            swap = np.abs(rows[i + 1, ..., :1]) > np.abs(rows[i, ..., :1])
            rows[i : i + 2] = np.where(swap, rows[i : i + 2][::-1], rows[i : i + 2])
        pivot = rows[i, ..., :1]
        rows[i + 1] -= np.where(pivot == 0, 0, rows[i + 1, ..., :1] / pivot) * rows[i]
        _drop_first_coefficient(rows[i + 1])
    pivots = rows[..., :1]
    singular = np.finfo(rhs.dtype).eps * np.abs(diagonals).max((-2, -1))[..., None]
    x = np.zeros((len(rows) + 2, *rows[0, ..., 3:].shape), rhs.dtype)
    for i in reversed(range(len(rows))):
        known = rows[i, ..., 1:2] * x[i + 1] + rows[i, ..., 2:3] * x[i + 2]
        x[i] = (rows[i, ..., 3:] - known) / np.where(pivots[i] == 0, singular, pivots[i])
    solvable = pivots.all(0) | perturb_singular
    return np.moveaxis(np.where(solvable, x[:-2], np.nan), 0, -2)


def _drop_first_coefficient(row: Array) -> None:
    row[..., :2] = row[..., 1:3]
    row[..., 2] = 0
