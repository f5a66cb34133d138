import numpy as np

from tests.support.oracle import case, const, floats, ints

X = floats(2, 3, 4)
FREE = {"num_rows": -1, "num_cols": -1, "padding_value": 9.0}

CASES = [
    case("Diag", diagonal=ints(2, 3)),
    case("Diag", diagonal=np.float32(1), fails=True, id="scalar"),
    case("DiagPart", input=floats(2, 3, 2, 3)),
    case("DiagPart", input=floats(2, 3), fails=True, id="halves"),
    case("MatrixDiag", diagonal=floats(2, 3)),
    case("MatrixDiagV2", diagonal=X, k=np.int32([-1, 1]), **FREE),
    case("MatrixDiagV3", diagonal=X, k=np.int32([-1, 1]), **FREE),
    case("MatrixDiagV3", diagonal=X, k=2, **FREE | {"num_rows": 4}, id="rows given"),
    case("MatrixDiagV3", diagonal=X, k=np.int32([0, 1]), **FREE, fails=True, id="count"),
    case(
        "MatrixDiagV3",
        diagonal=X,
        k=0,
        num_rows=5,
        num_cols=5,
        padding_value=0.0,
        fails=True,
        id="roomy",
    ),
    case("MatrixDiagPart", input=X),
    case("MatrixDiagPartV2", input=X, k=[-2, 1], padding_value=9.0),
    case("MatrixDiagPartV3", input=X, k=[-2, 3], padding_value=9.0, align="LEFT_RIGHT"),
    case("MatrixDiagPartV3", input=X, k=np.int32(4), padding_value=0.0, fails=True, id="outside"),
    case("MatrixSetDiag", input=X, diagonal=floats(2, 3)),
    case("MatrixSetDiagV2", input=const(X), diagonal=floats(2, 2, 3), k=[1, 2]),
    case("MatrixSetDiagV3", input=const(X), diagonal=floats(2, 2, 3), k=[1, 2]),
    case("MatrixSetDiagV3", input=X, diagonal=floats(1, 3), k=0, fails=True, id="shape"),
    case("MatrixBandPart", input=X, num_lower=-1, num_upper=0),
    case("MatrixBandPart", input=X, num_lower=np.int64(1), num_upper=np.int64(-1), id="upper"),
    case("MatrixBandPart", input=X, num_lower=4, num_upper=0, fails=True, id="wide"),
    case("BatchMatrixDiag", diagonal=floats(2, 3), producer=13),
    case("BatchMatrixDiagPart", input=X, producer=13),
    case("BatchMatrixSetDiag", input=X, diagonal=floats(2, 3), producer=13),
    case("BatchMatrixBandPart", input=X, num_lower=1, num_upper=0, producer=13),
]
