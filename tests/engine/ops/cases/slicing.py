import numpy as np
import tensorflow as tf

from tests.support.oracle import case, floats, program, strings

X = floats(3, 4, 5)
WORDS = strings([["a", "b"], ["c", "d"]])


def strided(begin, end, strides, op="StridedSlice", input=X, **more):
    return case(op, input=input, begin=begin, end=end, strides=strides, **more)


def assign_slice(resource):
    def build(value):
        variable = tf.compat.v1.Variable(X, use_resource=resource)
        return variable[::-2, ..., 1].assign(value)

    return build


CASES = [
    case("Slice", input=X, begin=[0, 1, 5], size=[-1, 2, 0]),
    case("Slice", input=WORDS, begin=np.int64([1, 0]), size=np.int64([1, -1]), id="strings"),
    case("Slice", input=X, begin=[0, 3, 0], size=[1, 2, 1], fails=True, id="past the end"),
    case("Slice", input=X, begin=np.int32([-1, 0, 0]), size=[1, 1, 1], fails=True, id="negative"),
    case("Slice", input=X, begin=[0], size=[1], fails=True, id="too few axes"),
    strided([0, -9], [9, -1], [1, 2]),
    strided([0, 0], [0, 0], [1, -1], begin_mask=3, end_mask=3, id="masked"),
    strided([0, 0, -1], [0, 0, 0], [1] * 3, ellipsis_mask=1, new_axis_mask=2, shrink_axis_mask=4),
    strided([1, 0], [2, 1], [1, 1], input=WORDS, shrink_axis_mask=3, id="one string"),
    strided([2], [0], [1], shrink_axis_mask=1, begin_mask=1, id="an index ignores its mask"),
    strided(np.int32([3]), [4], [1], shrink_axis_mask=1, fails=True, id="index outside"),
    strided([0], [1], np.int32([0]), fails=True, id="zero stride"),
    strided([0] * 4, [1] * 4, [1] * 4, fails=True, id="too many axes"),
    strided([0, 1], [3, 3], [2, 1], "TensorStridedSliceUpdate", value=floats(2, 2, 5)),
    strided([1], [3], [1], "TensorStridedSliceUpdate", value=floats(5), id="broadcast"),
    strided([0], [1], [1], "TensorStridedSliceUpdate", WORDS, value=WORDS[1:], id="strings"),
    strided([1], [3], [1], "TensorStridedSliceUpdate", value=floats(4), fails=True, id="shape"),
    program(assign_slice(True), floats(2, 4), ops=["ResourceStridedSliceAssign"]),
    program(assign_slice(False), floats(2, 4), ops=["StridedSliceAssign"]),
]
