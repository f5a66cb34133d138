import numpy as np
import tensorflow as tf

from tests.engine.ops.numeric import in_every_dtype, values
from tests.support.oracle import assert_same, case, floats, program

SINGULAR = np.float32([[1, 2], [2, 4]])
JORDAN = np.float64([[3, 1], [-1, 5]])  # has a single eigenvector
BOTH = (False, True)


def general(*shape):
    return lambda dtype: [values(*shape, dtype=dtype, low=-1, high=1)]


def dominant(dtype, size=4):
    return [general(2, size, size)(dtype)[0] + (2 * size * np.eye(size)).astype(dtype)]


def hermitian(dtype):
    """Only the lower triangle is read."""
    return [
        dominant(dtype)[0] - (np.eye(4) * dominant(dtype)[0].imag * 1j if "complex" in dtype else 0)
    ]


def system(matrix, *rhs_shape):
    return lambda dtype: (*matrix(dtype), values(*rhs_shape, dtype=dtype, seed=1))


def bands(dtype):
    return [values(2, 3, 5, dtype=dtype, low=1, high=2)]


def up_to_phase(got, want):
    """Each vector may be multiplied by a sign or, if complex, by a phase."""
    for ours, theirs in zip(got, want, strict=True):
        if theirs.ndim == 3:
            overlap = (ours.conj() * theirs).sum(-2, keepdims=True)
            ours = ours * np.sign(overlap)
        assert_same(ours, theirs, 1e-4 if theirs.real.itemsize == 4 else None)


def values_only(op, x, **attributes):
    def build(tensor):
        return getattr(tf.raw_ops, op)(input=tensor, **attributes)[0]

    return program(build, x, ops=[op], id="values only")


def full_svd(x):
    s, u, v = tf.raw_ops.Svd(input=x, full_matrices=True)
    return s, tf.abs(u), tf.abs(v)


def same_lower_triangles(got, want):
    """Where a factorisation fails, TensorFlow leaves the rest uninitialised."""
    assert_same(got[0], np.tril(want[0]))


PHASE = {"compare": up_to_phase}
CASES = [
    in_every_dtype("Cholesky", hermitian),
    case(
        "Cholesky",
        input=np.float32([np.eye(2), -np.eye(2)]),
        id="not positive definite",
        compare=same_lower_triangles,
    ),
    case("Cholesky", input=floats(2, 3), fails=True, id="not square"),
    *(in_every_dtype(op, general(2, 3, 3)) for op in ("MatrixDeterminant", "LogMatrixDeterminant")),
    case("LogMatrixDeterminant", input=SINGULAR, id="singular"),
    in_every_dtype("Lu", general(2, 4, 4)),
    case("Lu", input=SINGULAR, fails=True, id="singular"),
    *(
        in_every_dtype("Qr", general(2, 4, 3), full_matrices=full, id=f"full={full}")
        for full in BOTH
    ),
    in_every_dtype("Qr", general(2, 3), id="wide"),
    in_every_dtype("Svd", general(2, 4, 3), check=PHASE),
    program(full_svd, floats(3, 4), ops=["Svd"], id="full"),
    values_only("Svd", floats(2, 3, 4), compute_uv=False),
    in_every_dtype("SelfAdjointEigV2", hermitian, check=PHASE),
    values_only("SelfAdjointEigV2", floats(2, 3, 3), compute_v=False),
    case("Eig", input=general(2, 3, 3)("complex128")[0], Tout=tf.complex128, **PHASE),
    program(
        lambda x: tf.sort(tf.math.angle(tf.linalg.eigvals(x))), floats(4, 4), ops=["Eig"], id="real"
    ),
    case("SelfAdjointEigV2", input=SINGULAR * np.nan, fails=True, id="NaN"),
    values_only("Svd", np.float32([SINGULAR * np.nan, SINGULAR]), full_matrices=True),
    case("MatrixSquareRoot", input=np.float32([[-1, 0], [0, 1]]), id="negative"),
    in_every_dtype("MatrixSquareRoot", dominant),
    case("MatrixSquareRoot", input=JORDAN, id="defective"),
    in_every_dtype("MatrixLogarithm", general(2, 3, 3)),
    case("MatrixLogarithm", input=JORDAN.astype(complex), id="defective"),
    case("MatrixExponential", input=floats(2, 3, 3, dtype="float64"), producer=26),
    in_every_dtype("MatrixInverse", dominant, adjoint=True),
    case("MatrixInverse", input=SINGULAR, fails=True, id="singular"),
    in_every_dtype("MatrixSolve", system(dominant, 2, 4, 3), adjoint=True),
    case("MatrixSolve", matrix=SINGULAR, rhs=floats(2, 1), fails=True, id="singular"),
    case("MatrixSolve", matrix=floats(2, 2), rhs=floats(3, 2, 1), fails=True, id="no broadcast"),
    *(
        in_every_dtype(
            "MatrixSolveLs",
            system(general(2, 4, n), 2, 4, 2),
            l2_regularizer=0.5,
            fast=fast,
            id=f"{n} unknowns, fast={fast}",
        )
        for n in (2, 7)
        for fast in BOTH
    ),
    *(
        in_every_dtype(
            op,
            system(matrix, 3, 1, size, 2),
            lower=lower,
            adjoint=adjoint,
            id=f"lower={lower}, adjoint={adjoint}",
        )
        for op, matrix, size in [
            ("MatrixTriangularSolve", lambda t: dominant(t, 37), 37),
            ("BandedTriangularSolve", bands, 5),
        ]
        for lower in BOTH
        for adjoint in BOTH
    ),
    case(
        "MatrixTriangularSolve",
        matrix=np.float32([[1, 9], [2, 0]]),
        rhs=floats(2, 1),
        id="singular",
    ),
    case("MatrixTriangularSolve", matrix=floats(2, 2), rhs=floats(3, 1), fails=True, id="sizes"),
    in_every_dtype(
        "TridiagonalMatMul",
        lambda t: [*(values(2, 1, 4, dtype=t, seed=n) for n in range(3)), values(2, 4, 3, dtype=t)],
    ),
    in_every_dtype(
        "TridiagonalSolve", system(general(2, 3, 5), 2, 5, 2), only=["float64", "complex128"]
    ),
    case(
        "TridiagonalSolve",
        diagonals=floats(3, 4) + np.float32([[0], [9], [0]]),
        rhs=floats(4, 1),
        partial_pivoting=False,
        id="no pivoting",
    ),
    case("TridiagonalSolve", diagonals=floats(3, 1), rhs=floats(1, 2), id="one equation"),
    case("TridiagonalSolve", diagonals=np.ones((3, 2), "float32"), rhs=floats(2, 1), id="singular"),
]
