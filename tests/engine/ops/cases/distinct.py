import numpy as np
import tensorflow as tf

from tests.support.oracle import case, ints, strings

X = ints(12, low=-2, high=4)
WORDS = strings(["b", "a", "b", "a\0", "", "a"])
NO_AXIS = np.int32([])

CASES = [
    case("Unique", x=X),
    case("Unique", x=WORDS, out_idx=tf.int64, id="strings"),
    case("Unique", x=np.float32([np.nan, 0, -0.0, np.nan, 1]), id="NaN and zeros"),
    case("Unique", x=ints(0), id="empty"),
    case("Unique", x=ints(2, 2), fails=True, id="matrix"),
    case("UniqueV2", x=ints(2, 9, low=0, high=2), axis=[-1]),
    case("UniqueV2", x=np.tile(WORDS, 2).reshape(6, 2), axis=np.int64([0]), id="strings"),
    case("UniqueV2", x=X, axis=NO_AXIS, id="no axis"),
    case("UniqueWithCounts", x=X > 0),
    case("UniqueWithCountsV2", x=ints(9, 2, 1, low=0, high=2), axis=[0]),
    case("ListDiff", x=X, y=np.int32([0, 3, 7])),
    case("ListDiff", x=WORDS, y=strings(["a"]), out_idx=tf.int64, id="strings"),
    case("ListDiff", x=np.float32([np.nan, 1, 0]), y=np.float32([np.nan, -0.0]), id="NaN"),
    case("ListDiff", x=X, y=np.int32(1), fails=True, id="scalar"),
]
