"""Gathers, scatters, ranking and distinct values against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from engine import InvalidInput
from tests.engine.ops.array_checks import NUMBERS, agree, axes, shapes, tensor, tensors
from tests.support import oracle

# Mostly inside, and sometimes one past either end.
SLACK = st.sampled_from([(0, 0), (0, 0), (0, 0), (-1, 0), (0, 1)])


def indices(shape, limits, slack):
    high = np.maximum(np.add(limits, slack[1]), 1)
    return oracle.ints(*shape, low=slack[0], high=high.astype(int))


@given(tensors(1), shapes(0, 2), SLACK, st.data())
def test_gather(x, outer, slack, data):
    axis = data.draw(axes(x.ndim))
    batch_dims = data.draw(st.integers(0, axis % x.ndim))
    chosen = indices(x.shape[:batch_dims] + outer, x.shape[axis], slack)
    agree("GatherV2", params=x, indices=chosen, axis=axis, batch_dims=batch_dims)


@given(tensors(1, 3), shapes(0, 2), SLACK, st.data())
def test_gather_nd(x, outer, slack, data):
    depth = data.draw(st.integers(0, x.ndim))
    agree("GatherNd", params=x, indices=indices((*outer, depth), x.shape[:depth], slack))


@given(
    tensors(1, 3, NUMBERS),
    shapes(1, 2),
    SLACK,
    st.sampled_from(["Update", "Add", "Sub", "Min", "Max"]),
    st.data(),
)
def test_tensor_scatter(x, outer, slack, kind, data):
    depth = data.draw(st.integers(1, x.ndim))
    agree(
        f"TensorScatter{kind}",
        tensor=x,
        indices=indices((*outer, depth), x.shape[:depth], slack),
        updates=tensor(outer + x.shape[depth:], x.dtype, seed=1),
    )


@given(tensors(0, 3), SLACK, st.data())
def test_dynamic_partition(x, slack, data):
    owners = indices(x.shape[: data.draw(st.integers(0, x.ndim))], 3, slack)
    agree("DynamicPartition", data=x, partitions=owners, num_partitions=3)


@given(shapes(0, 2), st.integers(0, 60), st.integers(0, 8), st.sampled_from(NUMBERS))
def test_top_k(outer, size, k, dtype):
    agree("TopKV2", input=tensor((*outer, size), dtype), k=np.int32(k))


@given(st.integers(0, 3), st.integers(0, 20), st.sampled_from(["Lower", "Upper"]), st.booleans())
def test_bounds(rows, size, side, is_sorted):
    known = tensor((rows, size))
    known = np.sort(known) if is_sorted else known
    agree(f"{side}Bound", sorted_inputs=known, values=tensor((rows, 5), seed=1))


@given(shapes(1, 3), st.sampled_from(["string", "int64", "float32", "float16"]), st.data())
def test_unique(shape, dtype, data):
    bits = tensor(shape, "bool").astype(int)
    x = oracle.strings(bits.astype(str)) if dtype == "string" else bits.astype(dtype)
    agree("UniqueWithCountsV2", x=x, axis=np.int32([data.draw(axes(x.ndim))]))


HUGE = np.int32([1 << 20, 1 << 20])
ONE, IMAGE = oracle.floats(1, 1), oracle.floats(1, 1, 1, 1)


@pytest.mark.parametrize(
    "case",
    [
        oracle.case("Fill", dims=HUGE, value=1.0),
        oracle.case("Empty", shape=HUGE, dtype=tf.float32),
        oracle.case("Range", start=np.int64(0), limit=np.int64(1 << 40), delta=np.int64(1)),
        oracle.case("OneHot", indices=HUGE, depth=np.int32(2**31 - 1), on_value=1, off_value=0),
        oracle.case("Tile", input=ONE, multiples=HUGE),
        oracle.case("BroadcastTo", input=ONE, shape=HUGE),
        oracle.case("Pad", input=ONE, paddings=np.stack([HUGE, HUGE])),
        oracle.case("ScatterNd", indices=[[0, 0]], updates=[1.0], shape=HUGE),
        oracle.case("DynamicStitch", indices=[np.int32([2**31 - 2])], data=[ONE]),
        oracle.case("MatrixDiag", diagonal=np.zeros(1 << 16, np.float32)),
        oracle.case("ResizeBilinear", images=IMAGE, size=HUGE),
    ],
    ids=lambda case: case.id,
)
def test_a_huge_result_is_refused_before_it_is_made(case):
    traced = oracle.trace(case)
    inputs = {f"in{i:03}": array for i, array in enumerate(traced.feeds.values())}
    for _, device, declare in oracle.VARIANTS:
        with pytest.raises(InvalidInput, match="max_tensor_bytes"):
            oracle.engine_signature(traced, device, declare)(inputs)
