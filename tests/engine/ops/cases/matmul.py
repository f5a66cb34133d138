import numpy as np
import tensorflow as tf

from tests.engine.ops.numeric import in_every_dtype, values
from tests.support.oracle import case, floats, ints


def factors(first, second):
    return lambda t: [values(*shape, dtype=t, low=-1, high=1) for shape in (first, second)]


def einsum(equation, *shapes, dtype="float32", fails=False):
    inputs = [values(*shape, dtype=dtype, low=-1, high=1) for shape in shapes]
    return case("Einsum", inputs=inputs, equation=equation, fails=fails, id=f"{equation} {shapes}")


CASES = [
    in_every_dtype("MatMul", factors((3, 2), (4, 3)), transpose_a=True, transpose_b=True),
    case("MatMul", a=floats(2, 0), b=floats(0, 3), id="empty sum"),
    case("MatMul", a=floats(2, 3), b=floats(2, 3), fails=True, id="sizes"),
    case("MatMul", a=floats(1, 2, 3), b=floats(3, 2), fails=True, id="rank"),
    case("SparseMatMul", a=floats(2, 3), b=floats(4, 3), transpose_b=True, a_is_sparse=True),
    in_every_dtype("BatchMatMul", factors((2, 3, 2), (2, 3, 4)), adj_x=True),
    case("BatchMatMul", x=floats(2, 2, 3), y=floats(1, 3, 2), fails=True, id="no broadcast"),
    in_every_dtype("BatchMatMulV2", factors((2, 1, 2, 3), (3, 4, 3)), adj_y=True),
    case("BatchMatMulV2", x=floats(2, 3, 4), y=floats(4, 5), id="shared matrix"),
    case("BatchMatMulV2", x=floats(2, 3), y=floats(3), fails=True, id="vector"),
    case("BatchMatMulV3", x=floats(2, 3, 4), y=floats(2, 4, 1), Tout=tf.float32),
    case(
        "BatchMatMulV3",
        x=ints(2, 3, dtype="int8"),
        y=np.full((3, 2), 99, "int8"),
        Tout=tf.int32,
        id="widens",
    ),
    einsum("abc,cde->abde", (2, 3, 4), (4, 2, 3)),
    einsum("aecd,abcd->acbe", (2, 3, 2, 4), (2, 5, 2, 4), dtype="float16"),
    einsum("...ij,...jk->...ki", (2, 1, 2, 3), (4, 3, 2), dtype="complex64"),
    einsum("i...,i...->...", (3, 1), (3, 2, 4), dtype="int32"),
    einsum("iij,kl->jl", (3, 3, 2), (2, 4)),
    einsum("ii->", (3, 3)),
    einsum("ij->jii", (3, 2)),
    einsum(",->", (), ()),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
    einsum("ij,jk->ik", (2, 1), (3, 3), fails=True),
    einsum("ij,jk->ik", (2, 3, 1), (3, 3), fails=True),
    einsum("...i->i", (2, 3), fails=True),
    einsum("ii->i", (2, 3), fails=True),
]
