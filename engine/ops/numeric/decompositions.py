"""Factorisations and functions of stacks of matrices."""

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import rank, shape, shape_of_least_rank
from engine.ir.graph import Node
from engine.limits import check_allocation, check_deadline
from engine.ops.core.matmul import adjoint_of
from engine.ops.operands import check_min_rank, check_square, widen
from engine.ops.registry import op
from engine.ops.rules.rows import inner_axes
from engine.ops.rules.shapes import same_shape, smaller

_NOT_COMPUTED = np.zeros(0)


@op("Cholesky", shape=same_shape, rows=[inner_axes(2)])
@op("BatchCholesky")
def cholesky(matrices: Array) -> Array:
    check_square(matrices)
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # only a matrix that is not positive definite becomes NaN
        if matrices.ndim > 2:
            return np.stack([cholesky(matrix) for matrix in matrices])
        return np.tril(np.full_like(matrices, np.nan))


def _determinant_shape(node: Node) -> list[Shape | None]:
    return [shape(node.inputs[0])[:-2]] * 2


@op("MatrixDeterminant", shape=_determinant_shape, rows=[inner_axes(2)])
@op("BatchMatrixDeterminant")
def determinant(matrices: Array) -> Array:
    check_square(matrices)
    return np.linalg.det(matrices)


@op("LogMatrixDeterminant", shape=_determinant_shape, rows=[inner_axes(2)])
def log_determinant(matrices: Array) -> tuple[Array, Array]:
    check_square(matrices)
    return np.linalg.slogdet(matrices)


def _lu_shape(node: Node) -> list[Shape | None]:
    return [shape(node.inputs[0]), shape(node.inputs[0])[:-1]]


@op("Lu", shape=_lu_shape, rows=[inner_axes(2)])
def lu(matrices: Array) -> tuple[Array, Array]:
    size = check_square(matrices)
    if not matrices.size:
        return matrices, np.zeros(matrices.shape[:-1])
    factors = matrices.reshape(-1, size, size).copy()
    order = np.tile(np.arange(size), (len(factors), 1))
    each = np.arange(len(factors))
    for k in range(size):
        check_deadline()
        pivot = k + np.abs(factors[:, k:, k]).argmax(-1)
        for rows in (factors, order):
            rows[each, k], rows[each, pivot] = rows[each, pivot], rows[each, k]
        if not factors[:, k, k].all():
            raise InvalidInput("The matrix is not invertible.")
        factors[:, k + 1 :, k] /= factors[:, k, k, None]
        factors[:, k + 1 :, k + 1 :] -= factors[:, k + 1 :, k, None] * factors[:, None, k, k + 1 :]
    return factors.reshape(matrices.shape), order.reshape(matrices.shape[:-1])


def _check_basis(matrices: Array, size: int) -> None:
    check_allocation((*matrices.shape[:-2], size, size), matrices.dtype)


def _qr_shape(node: Node) -> list[Shape | None]:
    *outer, rows, columns = shape_of_least_rank(node.inputs[0], 2)
    inner = rows if node.attrs["full_matrices"] else smaller(rows, columns)
    return [(*outer, rows, inner), (*outer, inner, columns)]


def _decomposition_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(rows_of(states).axis < rank(node.inputs[0]) - 2)
    return [SHARED if tensor.shape is None else states[0] for tensor in node.outputs]


@op("Qr", shape=_qr_shape, rows=[_decomposition_rows])
def qr(matrices: Array, *, full_matrices: bool) -> tuple[Array, Array]:
    check_min_rank(matrices, 2, "The input")
    if full_matrices:
        _check_basis(matrices, matrices.shape[-2])
    return np.linalg.qr(widen(matrices), "complete" if full_matrices else "reduced")


def _svd_shape(node: Node) -> list[Shape | None]:
    *outer, rows, columns = shape_of_least_rank(node.inputs[0], 2)
    count, full = smaller(rows, columns), node.attrs["full_matrices"]
    vectors = [(*outer, size, size if full else count) for size in (rows, columns)]
    return [(*outer, count), *(vectors if node.attrs["compute_uv"] else [])]


@op("Svd", shape=_svd_shape, rows=[_decomposition_rows])
@op("BatchSvd")
def svd(matrices: Array, *, compute_uv: bool, full_matrices: bool) -> tuple[Array, Array, Array]:
    check_min_rank(matrices, 2, "The input")
    if compute_uv and full_matrices:
        _check_basis(matrices, max(matrices.shape[-2:]))
    matrices, taint = without_nan(matrices)
    if not compute_uv:
        return np.linalg.svdvals(matrices) + taint[..., 0], _NOT_COMPUTED, _NOT_COMPUTED
    u, values, v = np.linalg.svd(matrices, full_matrices)
    return values + taint[..., 0], u + taint, adjoint_of(v) + taint


def without_nan(matrices: Array) -> tuple[Array, Array]:
    """LAPACK may never return on such values. Adding the second result marks their matrices."""
    finite = np.isfinite(matrices).all((-2, -1), keepdims=True)
    return np.where(finite, matrices, 0), np.where(finite, 0, np.nan).astype(np.float32)


def _eigensolver_shape(node: Node) -> list[Shape | None]:
    source = shape(node.inputs[0])
    return [source[:-1], source if node.attrs["compute_v"] else None]


@op("SelfAdjointEigV2", shape=_eigensolver_shape, rows=[_decomposition_rows])
@op("BatchSelfAdjointEigV2")
def self_adjoint_eig(matrices: Array, *, compute_v: bool) -> tuple[Array, Array]:
    check_square(matrices)
    if not np.isfinite(np.tril(matrices)).all():
        raise InvalidInput("A matrix with NaN or infinite values has no eigenvalues.")
    return np.linalg.eigh(matrices) if compute_v else (np.linalg.eigvalsh(matrices), _NOT_COMPUTED)


@op("SelfAdjointEig", "BatchSelfAdjointEig")
def stacked_self_adjoint_eig(matrices: Array) -> Array:
    """The first row has the values, and the rest the vectors."""
    values, vectors = self_adjoint_eig(matrices, compute_v=True)
    return np.concatenate([values[..., None, :], vectors], -2)


@op("Eig", shape=_eigensolver_shape, rows=[_decomposition_rows])
def eig(matrices: Array, *, compute_v: bool) -> tuple[Array, Array]:
    check_square(matrices)
    values, vectors = np.linalg.eig(matrices)
    # TensorFlow sorts those of complex matrices only; the others have no particular order.
    order = (np.abs(values) * (matrices.dtype.kind == "c")).argsort(kind="stable")
    vectors = np.take_along_axis(vectors, order[..., None, :], -1) if compute_v else _NOT_COMPUTED
    return np.take_along_axis(values, order, -1), vectors


def _principal_root(matrices: Array) -> Array:
    """Of a stack of complex128 matrices."""
    values, vectors = np.linalg.eig(matrices)
    roots = (vectors * np.sqrt(values)[:, None, :]) @ np.linalg.pinv(vectors)
    # Without a full set of eigenvectors, the Denman-Beavers iteration takes over.
    defective = np.linalg.cond(vectors) > 1e5
    root, inverse = matrices[defective], np.eye(matrices.shape[-1])
    for _ in range(40 if len(root) else 0):
        check_deadline()
        root, inverse = (root + np.linalg.pinv(inverse)) / 2, (inverse + np.linalg.pinv(root)) / 2
    roots[defective] = root
    return roots


def _complex_stack(matrices: Array) -> Array:
    return matrices.reshape(-1, *matrices.shape[-2:]).astype(np.complex128)


def _norms(stack: Array) -> Array:
    return np.abs(stack).sum(-1, keepdims=True).max(-2, keepdims=True)


@op("MatrixSquareRoot", shape=same_shape, rows=[inner_axes(2)])
def square_root(matrices: Array) -> Array:
    check_square(matrices)
    if not matrices.size:
        return matrices
    stack, taint = without_nan(_complex_stack(matrices))
    roots = _principal_root(stack) + taint
    if matrices.dtype.kind != "c":  # a negative eigenvalue has no real root
        roots = np.where(_norms(roots.imag) > 1e-3 * _norms(roots), np.nan, roots.real)
    return roots.reshape(matrices.shape)


@op("MatrixLogarithm", shape=same_shape, rows=[inner_axes(2)])
def logarithm(matrices: Array) -> Array:
    size = check_square(matrices)
    if not matrices.size:
        return matrices
    identity = np.eye(size)
    stack, taint = without_nan(_complex_stack(matrices))
    scale = 1 + taint
    for _ in range(64):  # log A = 2 log sqrt A, until the series converges quickly
        far = _norms(stack - identity).ravel() > 0.25
        if not far.any():
            break
        stack[far] = _principal_root(stack[far])
        scale[far] *= 2
    series = np.zeros_like(stack)
    for power in range(26, 0, -1):
        series = (stack - identity) @ (identity / power - series)
    return (scale * series).reshape(matrices.shape)


@op("MatrixExponential", shape=same_shape, rows=[inner_axes(2)])
def exponential(matrices: Array) -> Array:
    size = check_square(matrices)
    if not matrices.size:
        return matrices
    identity = np.eye(size)
    halvings = np.maximum(np.frexp(_norms(matrices))[1], 0)
    small, result = matrices / 2.0**halvings, identity
    for power in range(18, 0, -1):
        result = identity + small @ result / power
    for step in range(halvings.max()):
        result = np.where(step < halvings, result @ result, result)
    return result
