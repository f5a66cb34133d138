import numpy as np
import tensorflow as tf

from tests.engine.ops.numeric import in_every_dtype, values
from tests.support.oracle import case, floats, ints

X = floats(5, 2)
SORTED, UNSORTED = np.int32([1, 1, 1, 3, 4]), np.int64([3, 0, -1, 3, 1])
ROWS = np.int32([4, 0, 0, 2, 1])
NONE = ints(0)
WITH_NANS = np.float32([[5, np.nan, 1], [np.nan, 1, 2], [-np.inf, 2, np.nan], [np.nan, 0, 0]])
SPARSE = [f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")]
COUNTS = ints(3, 5, low=0, high=6)


def rows_and(*more):
    return lambda dtype: (values(5, 2, dtype=dtype), *more)


CASES = [
    *(
        in_every_dtype(f"Segment{k}", rows_and(SORTED))
        for k in ("Sum", "Mean", "Prod", "Max", "Min")
    ),
    case("SegmentSum", data=X[:0], segment_ids=NONE, id="empty"),
    case("SegmentSum", data=X, segment_ids=ROWS, fails=True, id="unsorted"),
    case("SegmentSum", data=X, segment_ids=SORTED - 2, fails=True, id="negative"),
    case("SegmentSum", data=X, segment_ids=SORTED[1:], fails=True, id="too few ids"),
    *(
        in_every_dtype(f"UnsortedSegment{kind}", rows_and(UNSORTED), num_segments=5)
        for kind in ("Sum", "Prod", "Max", "Min")
    ),
    case(
        "UnsortedSegmentMax",
        data=np.float32([-np.inf, 1]),
        segment_ids=[0, 1],
        num_segments=3,
        id="infinite",
    ),
    *(
        case(op, data=WITH_NANS, segment_ids=np.int32([0, 0, 0, 2]), id="NaN", **more)
        for kind in ("Max", "Min")
        for op, more in [(f"Segment{kind}", {}), (f"UnsortedSegment{kind}", {"num_segments": 3})]
    ),
    case("UnsortedSegmentSum", data=X, segment_ids=np.int32(1), num_segments=2, id="scalar id"),
    case("UnsortedSegmentSum", data=X, segment_ids=ints(5, 2, low=0), num_segments=10, id="matrix"),
    case("UnsortedSegmentSum", data=X, segment_ids=ROWS, num_segments=4, fails=True, id="range"),
    case(
        "UnsortedSegmentSum",
        data=X,
        segment_ids=ROWS,
        num_segments=np.int32(-1),
        fails=True,
        id="count",
    ),
    *(in_every_dtype(op, rows_and(ROWS, SORTED)) for op in SPARSE),
    *(
        in_every_dtype(f"{op}WithNumSegments", rows_and(ROWS, SORTED), num_segments=7)
        for op in SPARSE
    ),
    case(SPARSE[1], data=X, indices=NONE, segment_ids=NONE, id="empty"),
    case(SPARSE[0], data=X, indices=ROWS - 1, segment_ids=SORTED, fails=True, id="negative"),
    case(SPARSE[0], data=X, indices=ROWS, segment_ids=ROWS, fails=True, id="unsorted"),
    case(
        f"{SPARSE[0]}WithNumSegments",
        data=X,
        indices=ROWS,
        segment_ids=SORTED,
        num_segments=4,
        fails=True,
        id="too few",
    ),
    in_every_dtype("Bincount", lambda t: (COUNTS, np.int32(4), values(3, 5, dtype=t))),
    case("Bincount", arr=COUNTS, size=8, weights=floats(0), id="unweighted"),
    case("Bincount", arr=COUNTS - 1, size=8, weights=NONE, fails=True, id="negative"),
    case("Bincount", arr=COUNTS, size=np.int32(-1), weights=NONE, fails=True, id="size"),
    in_every_dtype("DenseBincount", lambda t: (COUNTS, np.int32(4), values(3, 5, dtype=t))),
    case("DenseBincount", input=COUNTS, size=5, weights=floats(0), binary_output=True, id="binary"),
    case("DenseBincount", input=ROWS, size=3, weights=NONE, id="vector"),
    case("DenseBincount", input=np.int32(1), size=3, weights=NONE, id="scalar"),
    case("DenseBincount", input=COUNTS[:0], size=3, weights=NONE, id="no rows"),
    case("DenseBincount", input=COUNTS - 1, size=3, weights=NONE, fails=True, id="negative"),
    case("DenseBincount", input=COUNTS, size=3, weights=ROWS, fails=True, id="weights"),
    in_every_dtype(
        "HistogramFixedWidth", lambda t: (values(40, dtype=t, high=9), np.array([1, 7], t)), nbins=4
    ),
    case(
        "HistogramFixedWidth",
        values=np.arange(11.0) / 10,
        value_range=np.float64([0, 1]),
        nbins=10,
        dtype=tf.int64,
        id="on edges",
    ),
    case(
        "HistogramFixedWidth",
        values=X,
        value_range=np.float32([1, 1]),
        nbins=2,
        fails=True,
        id="range",
    ),
    case(
        "HistogramFixedWidth",
        values=X * np.nan,
        value_range=np.float32([0, 1]),
        nbins=2,
        fails=True,
        id="NaN",
    ),
    in_every_dtype("Bucketize", lambda t: [values(4, 5, dtype=t)], boundaries=[-1, 0, 0, 2.5]),
    case(
        "Bucketize", input=np.float64([0.1, np.nan, np.inf]), boundaries=[0.1], id="float32 edges"
    ),
    case("Bucketize", input=np.int64([2**24 + 3]), boundaries=[2.0**24 + 4], id="rounded integers"),
    case("Bucketize", input=X, boundaries=[1, 0], fails=True, id="unsorted"),
]
