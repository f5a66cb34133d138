"""The sparse Cholesky factor, and an order of rows that keeps it sparse.

Both read only the lower triangle of each matrix.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.limits import check_allocation, check_deadline
from engine.ops.arguments import of_shape
from engine.ops.registry import op
from engine.ops.sparse.csr_matrices import Matrices, matrices_in

_BYTES_PER_LINK = 64  # in a Python set


def _square(variant: Array, dtype: DType | None = None) -> Matrices:
    held = matrices_in(variant, dtype)
    if held.shape[-1] != held.shape[-2]:
        raise InvalidInput(f"The sparse matrices must be square, but have shape {held.shape}.")
    return held


def _by_least_degree(matrix: Matrices) -> list[int]:
    """Each step takes the row with the fewest neighbours, which then all become neighbours."""
    neighbours: dict[int, set[int]] = defaultdict(set)
    below = matrix.lines > matrix.columns
    for row, column in zip(
        matrix.lines[below].tolist(), matrix.columns[below].tolist(), strict=True
    ):
        neighbours[row].add(column)
        neighbours[column].add(row)
    order = np.setdiff1d(np.arange(matrix.shape[0]), list(neighbours)).tolist()
    waiting = sorted((len(others), row) for row, others in neighbours.items())
    links = 0
    while neighbours:
        degree, row = heapq.heappop(waiting)
        if row not in neighbours or degree != len(neighbours[row]):
            continue
        order.append(row)
        clique = neighbours.pop(row)
        for other in clique:
            check_deadline()
            theirs, before = neighbours[other], len(neighbours[other])
            theirs |= clique
            theirs -= {row, other}
            links += len(theirs) - before + 1
            heapq.heappush(waiting, (len(theirs), other))
        check_allocation((links, _BYTES_PER_LINK), np.uint8)
    return order


@op("SparseMatrixOrderingAMD")
def fill_reducing_order(variant: Array) -> Array:
    held = _square(variant)
    orders = np.empty((held.count, held.shape[-1]), np.int32)
    for index, order in enumerate(orders):
        check_deadline()
        order[:] = _by_least_degree(held.member(index))
    return orders.reshape(held.shape[:-1])


def _permuted_columns(matrix: Matrices, order: Array) -> Iterator[tuple[Array, Array]]:
    """The rows and values of each column, from the diagonal down."""
    kept = matrix.lines >= matrix.columns
    place = order.argsort()
    rows, columns, values = (
        place[matrix.lines[kept]],
        place[matrix.columns[kept]],
        matrix.values[kept],
    )
    values = np.where(rows < columns, values.conj(), values)
    rows, columns = np.maximum(rows, columns), np.minimum(rows, columns)
    by_column = columns.argsort(kind="stable")
    bounds = columns[by_column].searchsorted(np.arange(len(order) + 1))
    for part in map(slice, bounds, bounds[1:]):
        yield rows[by_column[part]], values[by_column[part]]


def _factor_columns(matrix: Matrices, order: Array) -> Iterator[tuple[Array, Array]]:
    """The multifrontal method: a column leaves a dense update to the next one that it touches."""
    updates: dict[int, list[tuple[Array, Array]]] = defaultdict(list)
    held = 0
    for column, (rows, values) in enumerate(_permuted_columns(matrix, order)):
        check_deadline()
        received = updates.pop(column, [])
        pattern = np.unique(np.concatenate([[column], rows, *(at for at, _ in received)]))
        check_allocation([held + len(pattern) ** 2], values.dtype)
        front = np.zeros((len(pattern), len(pattern)), values.dtype)
        np.add.at(front[:, 0], pattern.searchsorted(rows), values)
        for at, update in received:
            places = pattern.searchsorted(at)
            front[np.ix_(places, places)] += update
            held -= update.size
        if (pivot := front[0, 0].real) <= 0:
            raise InvalidInput("The sparse matrix is not positive definite.")
        front[0, 0] = pivot
        factor = front[:, 0] / np.sqrt(pivot)
        if len(pattern) > 1:
            update = front[1:, 1:] - np.outer(factor[1:], factor[1:].conj())
            updates[pattern[1]].append((pattern[1:], update))
            held += update.size
        yield pattern, factor


@op("SparseMatrixSparseCholesky")
def sparse_cholesky(variant: Array, permutation: Array, *, type: DType) -> Array:
    held = _square(variant, type)
    size = held.shape[-1]
    orders = of_shape(permutation, held.shape[:-1], "permutation").reshape(held.count, size)
    if (np.sort(orders) != np.arange(size)).any():
        raise InvalidInput(f"permutation must hold each number from 0 to {size - 1} once.")
    rows, values, total = [np.zeros(0, np.int64)], [np.zeros(0, type)], 0
    for index, order in enumerate(orders if size else ()):
        for pattern, factor in _factor_columns(held.member(index), order):
            rows.append(pattern)
            values.append(factor)
            total += len(pattern)
            check_allocation([total], np.complex128)
    lines = np.arange(orders.size).repeat(list(map(len, rows[1:])))
    upper = Matrices(lines, np.concatenate(rows), np.concatenate(values), held.shape)
    return upper.transposed().as_variant()
