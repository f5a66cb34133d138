"""Shapes of linear algebra, on the last two axes."""

from engine.graph import dims
from engine.graph.dims import Dim, Shape
from engine.graph.ir import Node
from engine.graph.shapes.registry import Unknown, integers, shape, shape_rule

MATRIX_FUNCTIONS = (
    "Cholesky", "MatrixExponential", "MatrixInverse", "MatrixLogarithm", "MatrixSquareRoot",
)  # fmt: skip
SET_DIAGONALS = ("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
DIAGONAL_PARTS = ("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
DIAGONALS = ("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
DETERMINANTS = ("LogMatrixDeterminant", "MatrixDeterminant")
SOLVERS = ("MatrixSolve", "MatrixSolveLs", "MatrixTriangularSolve")
EIGENSOLVERS = ("Eig", "SelfAdjointEigV2")


def _smaller(rows: Dim, columns: Dim) -> Dim:
    if isinstance(rows, int) and isinstance(columns, int):
        return min(rows, columns)
    return rows if rows == columns else dims.derived("min", rows, columns)


@shape_rule(*MATRIX_FUNCTIONS, *SET_DIAGONALS, "Cross")
def unchanged(node: Node) -> Shape:
    return shape(node.inputs[0])


@shape_rule(*DETERMINANTS)
def determinant(node: Node) -> list[Shape | None]:
    return [shape(node.inputs[0])[:-2]] * 2


@shape_rule(*SOLVERS)
def solve(node: Node) -> Shape:
    matrix, sides = shape(node.inputs[0]), shape(node.inputs[1])
    return (*dims.broadcast(matrix[:-2], sides[:-2]), matrix[-1], sides[-1])


@shape_rule(*DIAGONAL_PARTS)
def diagonal_part(node: Node) -> Shape:
    *outer, rows, columns = shape(node.inputs[0])
    if node.inputs[1:] and any(integers(node.inputs[1])):
        raise Unknown
    return (*outer, _smaller(rows, columns))


@shape_rule(*DIAGONALS)
def diagonal(node: Node) -> Shape:
    source = shape(node.inputs[0])
    if node.inputs[1:] and list(map(integers, node.inputs[1:4])) != [[0], [-1], [-1]]:
        raise Unknown
    return (*source, source[-1])


@shape_rule("Qr")
def qr(node: Node) -> list[Shape | None]:
    *outer, rows, columns = shape(node.inputs[0])
    inner = rows if node.attrs["full_matrices"] else _smaller(rows, columns)
    return [(*outer, rows, inner), (*outer, inner, columns)]


@shape_rule("Svd")
def svd(node: Node) -> list[Shape | None]:
    *outer, rows, columns = shape(node.inputs[0])
    count, full = _smaller(rows, columns), node.attrs["full_matrices"]
    vectors = [(*outer, size, size if full else count) for size in (rows, columns)]
    return [(*outer, count), *(vectors if node.attrs["compute_uv"] else [])]


@shape_rule(*EIGENSOLVERS)
def eigensolver(node: Node) -> list[Shape | None]:
    source = shape(node.inputs[0])
    return [source[:-1], source if node.attrs["compute_v"] else None]


@shape_rule("Lu")
def lu(node: Node) -> list[Shape | None]:
    return [shape(node.inputs[0]), shape(node.inputs[0])[:-1]]
