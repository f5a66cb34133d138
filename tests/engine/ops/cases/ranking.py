import numpy as np
import tensorflow as tf

from tests.engine.ops.array_checks import compiled
from tests.support.oracle import case, floats, ints

X, TIED = floats(3, 6), ints(3, 40, low=-3, high=3)
SORTED = np.sort(TIED[:, :9])
SCORES = np.float32([[1, 3, 3, 0], [1, 3, 3, 0], [np.nan, 9, 0, 0], [1, 2, 3, 4], [1, 2, 3, 4]])


CASES = [
    *(
        case(
            "NearestNeighbors", points=floats(5, 3), centers=floats(9, 3), k=np.int64(k), id=str(k)
        )
        for k in (0, 2, 20)
    ),
    case("NearestNeighbors", points=floats(2, 3), centers=floats(0, 3), k=1, id="no centres"),
    case(
        "NearestNeighbors",
        points=floats(0, 3),
        centers=floats(9, 3),
        k=1,
        fails=True,
        id="no points",
    ),
    case(
        "NearestNeighbors", points=floats(5, 3), centers=floats(9, 2), k=1, fails=True, id="sizes"
    ),
    case("TopKV2", input=X, k=4),
    case("TopKV2", input=TIED, k=9, id="ties"),
    case("TopKV2", input=np.uint8([0, 255, 3]), k=np.int16(3), index_type=tf.int64, id="unsigned"),
    case("TopKV2", input=np.int32([-(2**31), 0]), k=2, id="lowest integer"),
    case("TopKV2", input=X, k=0, id="none"),
    case("TopKV2", input=X, k=np.int32(7), fails=True, id="too many"),
    case("TopKV2", input=X, k=np.int32(-1), fails=True, id="negative"),
    # Only XLA has this op.
    compiled("ApproxTopK", input=X, k=2),
    compiled("ApproxTopK", input=X, id="smallest", k=2, is_max_k=False, reduction_dimension=0),
    compiled("ApproxTopK", input=floats(2, 1500), id="candidates", k=10, aggregate_to_topk=False),
    case("InTopK", predictions=SCORES, targets=np.int32([2, 0, 1, 4, -1]), k=1),
    case("InTopKV2", predictions=X, targets=np.int64([0, 5, 2]), k=np.int64(3)),
    case("InTopKV2", predictions=X, targets=np.int32([0]), k=1, fails=True, id="count"),
    case("NthElement", input=X, n=1),
    case("NthElement", input=TIED[0], n=np.int32(7), reverse=True, id="reverse"),
    case("NthElement", input=X, n=np.int32(6), fails=True, id="outside"),
    *(
        test
        for op in ("LowerBound", "UpperBound")
        for test in (
            case(op, sorted_inputs=SORTED, values=ints(3, 12, low=-4, high=4)),
            case(op, sorted_inputs=np.sort(X[:1]), values=SCORES[2:3], out_type=tf.int64, id="NaN"),
            case(op, sorted_inputs=floats(3, 0), values=X, id="nothing to search"),
            case(op, sorted_inputs=SORTED, values=TIED[:1], fails=True, id="rows"),
        )
    ),
    case("IsotonicRegression", input=X),
    case(
        "IsotonicRegression",
        input=np.int32([[3, 3, 1, 2, 0, 0]]),
        output_dtype=tf.float64,
        id="ties",
    ),
]
