import numpy as np
import tensorflow as tf

from tests.support.oracle import case, floats, ints, strings

X = floats(2, 1, 3)
WORDS = strings([["a", "b\0", ""], ["d", "e", "f"]])

CASES = [
    case("Shape", input=X),
    case("Shape", input=strings("a"), out_type=tf.int64, id="scalar"),
    case("ShapeN", input=[X, floats(0)]),
    case("Size", input=X, out_type=tf.int64),
    case("Rank", input=X),
    case("Reshape", tensor=X, shape=[-1, 3]),
    case("Reshape", tensor=WORDS, shape=np.int64([3, -1]), id="strings"),
    case("Reshape", tensor=floats(0, 6), shape=np.int32([0, -1, 2]), id="zero beside -1"),
    case("Reshape", tensor=X, shape=np.int32([-2, 3]), fails=True, id="below -1"),
    case("Reshape", tensor=X, shape=np.int32([-1, -1]), fails=True, id="two unknown"),
    case("Reshape", tensor=X, shape=np.int32([0, -1]), fails=True, id="zero for full"),
    case("Reshape", tensor=X, shape=np.int32([4, -1]), fails=True, id="indivisible"),
    case("Squeeze", input=floats(1, 2, 1)),
    case("Squeeze", input=floats(1, 2, 1), axis=[-1, 2], id="repeated axis"),
    case("Squeeze", input=X, axis=[0], fails=True, id="size 2"),
    case("ExpandDims", input=X, axis=-1),
    case("ExpandDims", input=strings("a"), axis=np.int64([0]), id="string"),
    case("ExpandDims", input=X, axis=np.int32(4), fails=True, id="axis"),
    case("BroadcastTo", input=X, shape=[2, 2, 4, 3]),
    case("BroadcastTo", input=WORDS, shape=np.int64([2, 2, 3]), id="strings"),
    case("BroadcastTo", input=X, shape=np.int32([1, 1, 3]), fails=True, id="shrinks"),
    case("BroadcastArgs", s0=np.int32([2, 1, 0]), s1=np.int32([3, 1])),
    case("BroadcastArgs", s0=np.int32([2]), s1=np.int32([3]), fails=True, id="mismatch"),
    case("UnravelIndex", indices=np.int32([0, 5, 23]), dims=[2, 3, 4]),
    case("UnravelIndex", indices=np.int64(7), dims=np.int64([3, 4]), id="scalar"),
    case("UnravelIndex", indices=np.int32([12]), dims=[3, 4], fails=True, id="outside"),
    case("UnravelIndex", indices=np.int32([0]), dims=[3, 0], fails=True, id="zero size"),
    case("DataFormatDimMap", x=ints(2, 4, low=-4, high=4)),
    case("DataFormatDimMap", x=np.int64([1, -1]), src_format="NDHWC", dst_format="NCDHW", id="3-D"),
    case("DataFormatVecPermute", x=ints(4)),
    case("DataFormatVecPermute", x=ints(4, 2), src_format="NCHW", dst_format="NHWC", id="pairs"),
    case("DataFormatVecPermute", x=ints(2), dst_format="NCWH", id="spatial"),
    case("DataFormatVecPermute", x=ints(3), fails=True, id="length"),
]
