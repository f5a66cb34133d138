"""Shape and layout ops against TensorFlow, over shapes, dtypes and bad arguments."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.engine.ops.array_checks import NUMBERS, agree, axes, integers, tensor, tensors
from tests.support.oracle import const, floats


@given(tensors(), st.lists(st.sampled_from([-1, 2, 1, 3, 0]), max_size=3))
def test_reshape(x, shape):
    agree("Reshape", tensor=x, shape=const(np.int32(shape)))


def test_a_fed_size_that_does_not_fit_is_refused():
    agree("Reshape", tensor=floats(3), shape=np.int32([2]))


@settings(max_examples=2 * settings.default.max_examples)
@given(tensors(), st.data())
def test_strided_slice(x, data):
    count = data.draw(st.integers(1, x.ndim + 1))
    masks = st.integers(0, 2**count - 1)
    agree(
        "StridedSlice",
        input=x,
        begin=data.draw(integers(count, -4, 4)),
        end=data.draw(integers(count, -5, 5)),
        strides=np.int32([data.draw(st.sampled_from([1, 1, 1, 2, -1, -3])) for _ in range(count)]),
        begin_mask=data.draw(masks),
        end_mask=data.draw(masks),
        ellipsis_mask=data.draw(st.sampled_from([0, *(1 << bit for bit in range(count))])),
        new_axis_mask=data.draw(masks) & data.draw(masks),
        shrink_axis_mask=data.draw(masks) & data.draw(masks),
    )


@given(tensors(0, 3), st.data())
def test_slice(x, data):
    begin, size = data.draw(integers(x.ndim, 0, 2)), data.draw(integers(x.ndim, -1, 2))
    agree("Slice", input=x, begin=begin, size=size)


@given(tensors(1), st.data())
def test_concat_and_split(x, data):
    axis, count = data.draw(axes(x.ndim)), data.draw(st.integers(1, 3))
    if data.draw(st.booleans()):
        agree("ConcatV2", values=[x, x[:count], x], axis=np.int32(axis))
    else:
        sizes = np.int32([*data.draw(integers(count - 1, 0, 2)), -1])
        agree("SplitV", value=x, size_splits=sizes, axis=np.int32(axis), num_split=count)


@given(tensors(0, 3), st.sampled_from(["Pad", "REFLECT", "SYMMETRIC", "Tile"]), st.data())
def test_pad_and_tile(x, kind, data):
    amounts = data.draw(integers(2 * x.ndim, 0, 2)).reshape(-1, 2)
    if kind == "Tile":
        agree("Tile", input=x, multiples=amounts[:, 0])
    elif kind == "Pad":
        agree("Pad", input=x, paddings=amounts)
    elif x.dtype != bool:
        agree("MirrorPad", input=x, paddings=amounts, mode=kind)


@given(tensors(1), st.sampled_from(["Transpose", "ReverseV2", "Roll"]), st.data())
def test_reordering(x, op, data):
    along = np.int32(data.draw(st.lists(axes(x.ndim), max_size=2)))
    if op == "Transpose":
        agree(op, x=x, perm=np.int32(data.draw(st.permutations(range(x.ndim)))))
    elif op == "ReverseV2":
        agree(op, tensor=x, axis=along)
    else:
        agree(op, input=x, axis=along, shift=data.draw(integers(len(along), -9, 9)))


@given(tensors(2, 4, NUMBERS), st.booleans(), st.data())
def test_space_and_batch(x, to_batch, data):
    count = data.draw(st.integers(1, x.ndim - 1))
    block = data.draw(integers(count, 1, 3))
    margins = data.draw(integers(2 * count, 0, 1)).reshape(-1, 2)
    if to_batch:
        margins[:, 1] += -(x.shape[1 : count + 1] + margins.sum(1)) % block
        agree("SpaceToBatchND", input=x, block_shape=block.tolist(), paddings=margins)
    else:
        x = tensor((len(x) * block.prod(), *x.shape[1:]), x.dtype)
        agree("BatchToSpaceND", input=x, block_shape=block.tolist(), crops=margins)


@given(st.sampled_from(["float32", "float64", "int32", "int64"]), integers(3, -30, 30))
def test_range(dtype, numbers):
    start, limit, delta = (numbers / [3, 1, 10]).astype(dtype)
    agree("Range", start=start, limit=limit, delta=delta)


@given(
    tensors(2, 3, NUMBERS),
    integers(2, -2, 2).map(np.sort),
    st.sampled_from(["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"]),
    st.sampled_from(["MatrixDiagV3", "MatrixDiagPartV3", "MatrixSetDiagV3"]),
)
def test_diagonals(x, k, align, op):
    *batch, rows, columns = x.shape
    length = max(min(rows + min(k[1], 0), columns - max(k[0], 0)), 0)
    count = [k[1] - k[0] + 1] if k[0] < k[1] else []
    band, filler = tensor((*batch, *count, length), x.dtype, seed=1), np.array(7, x.dtype)
    arguments = {
        "MatrixDiagV3": {
            "diagonal": band,
            "num_rows": np.int32(rows),
            "num_cols": -1,
            "padding_value": filler,
        },
        "MatrixDiagPartV3": {"input": x, "padding_value": filler},
        "MatrixSetDiagV3": {"input": const(x), "diagonal": band},
    }
    agree(op, k=k, align=align, **arguments[op])
