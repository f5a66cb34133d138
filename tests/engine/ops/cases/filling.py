import numpy as np
import tensorflow as tf

from engine.dtypes import BFLOAT16
from tests.support.oracle import case, floats, ints, strings


def steps(dtype, start, limit, delta, **more):
    start, limit, delta = (np.array(value, dtype) for value in (start, limit, delta))
    return case("Range", start=start, limit=limit, delta=delta, **more)


def one_hot(indices, depth=4, on_value=1.0, off_value=0.0, **more):
    return case(
        "OneHot", indices=indices, depth=depth, on_value=on_value, off_value=off_value, **more
    )


CASES = [
    case("Fill", dims=np.int32([2, 3]), value=np.float32(1.5)),
    case("Fill", dims=np.int64([2]), value=strings("a\0"), id="string"),
    case("Fill", dims=np.int32([]), value=np.True_, id="scalar"),
    case("Fill", dims=np.int32([2, -1]), value=1.0, fails=True, id="negative"),
    case("Fill", dims=[2], value=floats(2), fails=True, id="two values"),
    case("Empty", shape=np.int32([2, 2]), dtype=tf.float32, init=True),
    case("Empty", shape=np.int32([2]), dtype=tf.string, init=True, id="string"),
    case("ZerosLike", x=floats(2, 3)),
    case("ZerosLike", x=strings(["a", "b"]), id="string"),
    case("OnesLike", x=ints(2, 3)),
    case("OnesLike", x=np.array([False]), id="bool"),
    steps("int32", 1, 11, 3),
    steps("int64", 2**62 + 5, 2**62, -2, id="large"),
    steps("int32", 3, 3, -1, id="empty"),
    steps("float32", 0, 0.3, 0.1, id="rounded count"),
    steps("float32", 0, 100, 0.1, id="long"),
    steps("float64", 1, -1, -0.3, id="down"),
    steps("float16", 0, 3, 0.3, id="half"),
    steps(BFLOAT16, 0, 3, 0.5, id="bfloat16"),
    steps("int32", 0, 3, 0, fails=True, id="zero step"),
    steps("int32", 3, 0, 1, fails=True, id="wrong way"),
    steps("float32", 0, np.inf, 1, fails=True, id="endless"),
    case("LinSpace", start=np.float32(1), stop=np.float32(-2), num=7),
    case("LinSpace", start=np.float64(1), stop=np.float64(2), num=np.int64(1), id="one"),
    case("LinSpace", start=1.0, stop=2.0, num=np.int32(0), fails=True, id="none"),
    one_hot(np.int32([0, 3, -1, 4])),
    one_hot(ints(2, 3, low=-1, high=5, dtype="int64"), axis=1, id="middle axis"),
    one_hot(np.uint8([255, 0]), 300, axis=0, id="uint8"),
    one_hot(np.int32(1), on_value=strings("y"), off_value=strings("n"), id="strings"),
    one_hot(np.int32([1]), 0, id="no depth"),
    one_hot(np.int32([1]), np.int32(-1), fails=True, id="negative depth"),
    one_hot(np.int32([1]), axis=2, fails=True, id="axis"),
]
