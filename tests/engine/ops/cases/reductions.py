import numpy as np
import tensorflow as tf

from tests.engine.ops.numeric import in_every_dtype, values
from tests.support.oracle import case, floats, ints

X = floats(2, 3, 4)
NAN = np.float32([[1, np.nan, 3], [np.nan, 2, 0], [np.nan] * 3, [-np.inf] * 3, [2, 5, 5]])
REDUCTIONS = ["Sum", "Prod", "Mean", "Max", "Min", "EuclideanNorm"]
SCANS = ["Cumsum", "Cumprod", "CumulativeLogsumexp"]


def small(dtype):
    return [values(2, 3, 2, dtype=dtype, low=-2, high=2)]


CASES = [
    *(in_every_dtype(op, small, axis=[0, -1]) for op in REDUCTIONS),
    *(
        in_every_dtype(op, lambda t: [values(2, 0, dtype=t)], axis=1, id="empty")
        for op in REDUCTIONS
    ),
    *(case(op, input=NAN, axis=1, keep_dims=True, id="NaN", falls_back=True) for op in REDUCTIONS),
    *(case(op, input=X, axis=ints(0), id="no axes") for op in REDUCTIONS),
    *(case(op, input=X > -1, axis=np.int64([1])) for op in ("All", "Any")),
    case("Mean", input=np.int8([[100, 100, 101], [-1, -1, 0]]), axis=1, id="wide sum"),
    case("Mean", input=np.int32([2**31 - 1] * 2), axis=0, id="wide int32 sum"),
    case("Sum", input=X, axis=np.int32([1, -2]), fails=True, id="repeated axis"),
    case("Sum", input=X, axis=np.int32(3), fails=True, id="axis"),
    case("Sum", input=np.float32(1), axis=np.int32(0), fails=True, id="scalar"),
    *(in_every_dtype(op, small, dimension=1) for op in ("ArgMax", "ArgMin")),
    *(
        case(op, input=NAN, dimension=-1, output_type=tf.int32, id="NaN", falls_back=True)
        for op in ("ArgMax", "ArgMin")
    ),
    case("ArgMax", input=floats(2, 0), dimension=np.int32(1), fails=True, id="empty axis"),
    case("ArgMax", input=X, dimension=np.int32(3), fails=True, id="axis"),
    *(in_every_dtype(op, small, axis=1) for op in SCANS),
    *(case(op, x=X, axis=-1, exclusive=True, reverse=True, id="exclusive") for op in SCANS),
    case("Cumsum", x=X, axis=np.int32([0]), fails=True, id="vector axis"),
]
