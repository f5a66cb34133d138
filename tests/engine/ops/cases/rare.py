"""Retired names of ops, and ops for debugging that compute little."""

import numpy as np

from tests.support.oracle import assert_same, case, floats

MATRICES = floats(2, 3, 3) @ floats(2, 3, 3).swapaxes(1, 2) + np.eye(3, dtype="float32")
SYSTEM = {"matrix": MATRICES, "rhs": floats(2, 3, 2)}
OLD = {"producer": 6, "tolerance": 1e-4}


def up_to_sign(got, want):
    for ours, theirs in zip(got, want, strict=True):
        assert_same(np.abs(ours), np.abs(theirs), 1e-3)


def close_in_time(got, want):
    assert got[0].dtype == want[0].dtype
    assert 0 <= got[0] - want[0] < 600


def different_values(got, want):
    assert (got[0].shape, got[0].dtype) == (want[0].shape, want[0].dtype)
    assert len({*got[0].flat, *want[0].flat}) == 2 * want[0].size


CASES = [
    *(
        case(f"Batch{name}", input=MATRICES, **OLD)
        for name in ("Cholesky", "MatrixDeterminant", "MatrixInverse")
    ),
    *(case(f"BatchMatrix{name}", **SYSTEM, **OLD) for name in ("Solve", "TriangularSolve")),
    case("BatchMatrixSolveLs", **SYSTEM, l2_regularizer=0.5, **OLD),
    *(
        case(op, input=MATRICES, compare=up_to_sign, producer=6)
        for op in ("SelfAdjointEig", "BatchSelfAdjointEig", "BatchSelfAdjointEigV2", "BatchSvd")
    ),
    *(
        case(op, input=floats(2), tensor_name="x:0")
        for op in ("Copy", "CopyHost", "DebugIdentity", "DebugIdentityV3")
    ),
    case("DebugIdentityV2", input=floats(2)),
    case("Timestamp", compare=close_in_time),
    case("NonDeterministicInts", shape=[2, 3], compare=different_values),
]
