import numpy as np
from tensorflow.compiler.tf2xla.python import xla

from tests.support.oracle import floats, ints, program


def read(x, starts, sizes, **expectations):
    def build(x, starts):
        return xla.dynamic_slice(x, starts, sizes)

    return program(build, x, np.int32(starts), ops=["XlaDynamicSlice"], **expectations)


def write(x, update, starts, **expectations):
    inputs = x, update, np.int32(starts)
    return program(xla.dynamic_update_slice, *inputs, ops=["XlaDynamicUpdateSlice"], **expectations)


CASES = [
    read(floats(4, 5), [1, 2], [2, 2]),
    read(ints(4, 5), [3, -2], [2, 3], id="moved inside"),
    read(floats(4, 5), [0, 0], [5, 1], fails=True, id="too large"),
    write(floats(4, 5), floats(2, 2), [1, 2]),
    write(ints(4, 5), ints(2, 3), [3, -2], id="moved inside"),
    write(floats(4, 5), floats(5, 1), [0, 0], fails=True, id="too large"),
    write(floats(4, 5), floats(2), [0, 0], fails=True, id="another rank"),
]
