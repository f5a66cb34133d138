"""Ops that read, write or keep the diagonals of matrices."""

import math
from typing import NamedTuple

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import Decline, require
from engine.ir.dims import Shape
from engine.ir.facts import integers, rank, shape_of_least_rank
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.arguments import filled, of_least_rank, of_shape, scalar, vector, zeros
from engine.ops.registry import op
from engine.ops.rules.rows import inner_axes, paired_rows
from engine.ops.rules.shapes import same_shape, smaller


class _Band(NamedTuple):
    """Diagonals `upper` down to `lower` of a matrix, each packed into a row of one length."""

    rows: int
    columns: int
    lower: int
    upper: int

    @property
    def length(self) -> int:
        return min(self.rows + min(self.upper, 0), self.columns - max(self.lower, 0))

    @property
    def packed_shape(self) -> tuple[int, ...]:
        count = self.upper - self.lower + 1
        return (self.length,) if count == 1 else (count, self.length)

    def cells(self, align: str) -> tuple[tuple, tuple]:
        """The band's cells, as an index into the matrices and as one into the packed rows."""
        check_allocation(self.packed_shape, np.intp)
        k = np.arange(self.upper, self.lower - 1, -1)
        top, left = np.maximum(-k, 0), np.maximum(k, 0)
        lengths = np.minimum(self.rows - top, self.columns - left)
        to_right = np.where(k >= 0, align.startswith("RIGHT"), align.endswith("RIGHT"))
        which, along = np.nonzero(np.arange(self.length) < lengths[:, None])
        place = along + ((self.length - lengths) * to_right)[which]
        packed = (..., place) if len(k) == 1 else (..., which, place)
        return (..., top[which] + along, left[which] + along), packed


def _bounds(k: Array | None) -> tuple[int, int]:
    bounds = [0] if k is None else vector(np.atleast_1d(k), "k")
    if len(bounds) not in (1, 2) or bounds[0] > bounds[-1]:
        raise InvalidInput(f"k must be one diagonal, or a lower and an upper one, but is {bounds}.")
    return bounds[0], bounds[-1]


def _band_of(matrices: Array, k: Array | None) -> _Band:
    rows, columns = of_least_rank(matrices, 2, "input").shape[-2:]
    lower, upper = bounds = _bounds(k)
    if not all(bound == 0 or -rows < bound < columns for bound in bounds):
        raise InvalidInput(f"A matrix of {rows} by {columns} has no diagonals {lower} to {upper}.")
    return _Band(rows, columns, lower, upper)


def _background(shape: tuple[int, ...], like: Array, padding_value: Array | None) -> Array:
    if padding_value is None:
        return zeros(shape, like.dtype)
    return filled(shape, scalar(padding_value, "padding_value"), like.dtype)


def _diagonal_part_shape(node: Node) -> Shape:
    *outer, rows, columns = shape_of_least_rank(node.inputs[0], 2)
    if node.inputs[1:] and any(integers(node.inputs[1])):
        raise Decline
    return (*outer, smaller(rows, columns))


@op(
    "MatrixDiagPart",
    "MatrixDiagPartV2",
    "MatrixDiagPartV3",
    shape=_diagonal_part_shape,
    rows=[inner_axes(2)],
)
@op("BatchMatrixDiagPart")
def matrix_diag_part(
    matrices: Array,
    k: Array | None = None,
    padding_value: Array | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Array:
    band = _band_of(matrices, k)
    in_matrix, in_packed = band.cells(align)
    result = _background(matrices.shape[:-2] + band.packed_shape, matrices, padding_value)
    result[in_packed] = matrices[in_matrix]
    return result


def _write_band(matrices: Array, diagonals: Array, band: _Band, align: str) -> Array:
    in_matrix, in_packed = band.cells(align)
    of_shape(diagonals, matrices.shape[:-2] + band.packed_shape, "diagonal")
    matrices[in_matrix] = diagonals[in_packed]
    return matrices


@op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", shape=same_shape, rows=[paired_rows])
@op("BatchMatrixSetDiag")
def matrix_set_diag(
    matrices: Array, diagonals: Array, k: Array | None = None, *, align: str = "LEFT_LEFT"
) -> Array:
    return _write_band(matrices.copy(), diagonals, _band_of(matrices, k), align)


def _diagonal_shape(node: Node) -> Shape:
    source = shape_of_least_rank(node.inputs[0], 1)
    if list(map(integers, node.inputs[1:4])) != [[0], [-1], [-1]]:
        raise Decline
    return (*source, source[-1])


@op("MatrixDiag", schema="MatrixDiagV3", shape=_diagonal_shape, rows=[inner_axes(1)])
def matrix_diag(
    diagonals: Array,
    k: Array | None = None,
    num_rows: Array | None = None,
    num_cols: Array | None = None,
    padding_value: Array | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Array:
    lower, upper = _bounds(k)
    packed_rank = 1 if lower == upper else 2
    length = of_least_rank(diagonals, packed_rank, "diagonal").shape[-1]
    least_rows, least_columns = length - min(upper, 0), length + max(lower, 0)
    rows = -1 if num_rows is None else scalar(num_rows, "num_rows")
    columns = -1 if num_cols is None else scalar(num_cols, "num_cols")
    if rows == columns == -1:
        rows = columns = max(least_rows, least_columns)
    rows, columns = least_rows if rows == -1 else rows, least_columns if columns == -1 else columns
    if min(rows - least_rows, columns - least_columns) != 0:
        raise InvalidInput(
            f"Diagonals {lower} to {upper} of length {length} do not fit "
            f"a matrix of {rows} by {columns}."
        )
    result = _background((*diagonals.shape[:-packed_rank], rows, columns), diagonals, padding_value)
    return _write_band(result, diagonals, _Band(rows, columns, lower, upper), align)


def _band_part_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    require(rows_of(states).axis < rank(node.inputs[0]) - 2)
    return states[0]


@op("MatrixBandPart", shape=same_shape, rows=[_band_part_rows])
@op("BatchMatrixBandPart")
def matrix_band_part(matrices: Array, num_lower: Array, num_upper: Array) -> Array:
    rows, columns = of_least_rank(matrices, 2, "input").shape[-2:]
    below, above = scalar(num_lower, "num_lower"), scalar(num_upper, "num_upper")
    if below > rows or above > columns:
        raise InvalidInput(
            f"A matrix of {rows} by {columns} has no {below} lower and {above} upper diagonals."
        )
    if not matrices.size:
        return matrices
    kept = np.tri(rows, columns, columns if above < 0 else above, bool)
    kept &= ~np.tri(rows, columns, -1 - (rows if below < 0 else below), bool)
    return np.where(kept, matrices, zeros((), matrices.dtype))


@op("Diag")
def diag(diagonal: Array) -> Array:
    return matrix_diag(of_least_rank(diagonal, 1, "diagonal").ravel()).reshape(diagonal.shape * 2)


@op("DiagPart")
def diag_part(tensor: Array) -> Array:
    half = tensor.shape[: tensor.ndim // 2]
    if tensor.shape != half * 2:
        raise InvalidInput(f"The two halves of shape {tensor.shape} must be equal.")
    return tensor.ravel()[:: math.prod(half) + 1].copy().reshape(half)
