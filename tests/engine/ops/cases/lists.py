import numpy as np
import tensorflow as tf

from tests.support.oracle import floats, program, strings

raw, F32 = tf.raw_ops, tf.float32
X, ITEM = floats(4, 2, 3), floats(2, 3, seed=1)


def listed(x, shape=-1):
    return raw.TensorListFromTensor(tensor=x, element_shape=shape)


def reserved(length, shape=-1, dtype=F32):
    return raw.TensorListReserve(element_shape=shape, num_elements=length, element_dtype=dtype)


def empty(shape=-1, capacity=-1):
    return raw.EmptyTensorList(element_shape=shape, max_num_elements=capacity, element_dtype=F32)


def stack(handle, shape=-1, dtype=F32, **attrs):
    return raw.TensorListStack(
        input_handle=handle, element_shape=shape, element_dtype=dtype, **attrs
    )


def get(handle, index, shape=-1, dtype=F32):
    return raw.TensorListGetItem(
        input_handle=handle, index=index, element_shape=shape, element_dtype=dtype
    )


def put(handle, index, item, **attrs):
    return raw.TensorListSetItem(input_handle=handle, index=index, item=item, **attrs)


def push(handle, item):
    return raw.TensorListPushBack(input_handle=handle, tensor=item)


def pop(handle, shape=-1):
    rest, item = raw.TensorListPopBack(input_handle=handle, element_shape=shape, element_dtype=F32)
    return item, raw.TensorListLength(input_handle=rest)


def gather(handle, indices, shape=-1):
    return raw.TensorListGather(
        input_handle=handle, indices=indices, element_shape=shape, element_dtype=F32
    )


def resize(handle, size):
    return raw.TensorListResize(input_handle=handle, size=size)


def split(x, lengths, shape=-1):
    return raw.TensorListSplit(tensor=x, element_shape=shape, lengths=lengths)


def concat(handle, shape=-1, leading=()):
    leading = tf.constant(leading, tf.int64)
    return raw.TensorListConcatV2(
        input_handle=handle, element_shape=shape, leading_dims=leading, element_dtype=F32
    )


def scatter(x, indices, count):
    return raw.TensorListScatterV2(tensor=x, indices=indices, element_shape=-1, num_elements=count)


def scatter_into(x, indices):
    return raw.TensorListScatterIntoExistingList(input_handle=listed(x), tensor=-x, indices=indices)


def two_futures(x, item):
    shared = put(listed(x), 0, item)
    return stack(put(shared, 1, item)), stack(put(shared, 1, -item)), stack(shared)


def list_of_lists(x):
    outer = put(reserved(2, dtype=tf.variant), 1, listed(x))
    return stack(get(outer, 1, dtype=tf.variant))


def push_batch(x, rows):
    pushed = raw.TensorListPushBackBatch(input_handles=tf.stack([listed(x), empty()]), tensor=rows)
    return list(map(stack, tf.unstack(pushed, 2)))


def join(first, second):
    return stack(raw.TensorListConcatLists(input_a=first, input_b=second, element_dtype=F32))


def element_shape(handle):
    return raw.TensorListElementShape(input_handle=handle, shape_type=tf.int64)


def cases(op, *rows):
    """A name that starts with "bad" is that of a case that TensorFlow rejects."""
    ops = op.split()
    return [
        program(f, *inputs, ops=ops, id=name, fails=name.startswith("bad"))
        for name, f, *inputs in rows
    ]


I32, I64 = np.int32, np.int64
CASES = [
    *cases(
        "TensorListFromTensor TensorListStack",
        ("floats", lambda x: stack(listed(x)), X),
        ("strings", lambda x: stack(listed(x), dtype=tf.string), strings(["a\0", ""])),
        ("no items", lambda x: stack(listed(x, [2, 3])), X[:0]),
        ("bad: no items, partial shape", lambda x: stack(listed(x, [-1, 3])), X[:0]),
        ("bad scalar", lambda x: stack(listed(x)), np.float32(1)),
        ("bad item shape", lambda x: stack(listed(x, [2, 4])), X),
        ("bad shape tensor", lambda x, shape: stack(listed(x, shape)), X, I32(2)),
        ("bad count", lambda x: stack(listed(x), num_elements=3), X),
        ("bad: mixed shapes", lambda x, item: stack(put(listed(x), 0, item)), X, floats(3)),
    ),
    *cases(
        "TensorListReserve",
        ("zeros", lambda n: stack(reserved(n, [2])), I32(3)),
        ("empty strings", lambda n: stack(reserved(n, [2], tf.string), dtype=tf.string), I32(3)),
        ("shape from both", lambda n: stack(reserved(n, [-1, 2]), [4, -1]), I32(3)),
        ("shape fed", lambda shape: stack(reserved(2, shape)), I64([3, 1])),
        ("bad: shape unknown", lambda n: stack(reserved(n)), I32(3)),
        ("bad length", lambda n: stack(reserved(n, [2])), I32(-1)),
    ),
    *cases(
        "TensorListGetItem",
        ("set", lambda x, i: get(listed(x), i), X, I32(3)),
        ("unset, like the others", lambda item: get(put(reserved(3), 0, item), 2), ITEM),
        ("unset, as asked", lambda item: get(put(reserved(3), 0, item), 2, [5]), ITEM),
        ("a list of lists", list_of_lists, X),
        ("bad index", lambda x, i: get(listed(x), i), X, I32(4)),
        ("bad negative index", lambda x, i: get(listed(x), i), X, I32(-1)),
    ),
    *cases(
        "TensorListSetItem",
        ("older versions keep their items", two_futures, X, ITEM),
        (
            "grows",
            lambda x, i: stack(put(listed(x), i, x[0], resize_if_index_out_of_bounds=True)),
            X,
            I32(6),
        ),
        ("bad index", lambda x, i: stack(put(listed(x), i, x[0])), X, I32(4)),
        ("bad negative index", lambda x, i: stack(put(listed(x), i, x[0])), X, I32(-1)),
        ("bad shape", lambda item: get(put(reserved(1, [-1, 4]), 0, item), 0), ITEM),
    ),
    *cases(
        "EmptyTensorList TensorListPushBack",
        ("two", lambda item: stack(push(push(empty(capacity=2), item), -item)), ITEM),
        ("bad: full", lambda item: stack(push(push(empty(capacity=1), item), item)), ITEM),
        ("bad shape", lambda item: stack(push(empty([3]), item)), ITEM),
    ),
    *cases(
        "TensorListPopBack TensorListLength",
        ("set", lambda x: pop(listed(x)), X),
        ("unset", lambda n: pop(reserved(n), [2]), I32(2)),
        ("bad: empty", lambda x: pop(listed(x)), X[:0]),
    ),
    program(
        lambda x: stack(resize(listed(x), 1)),
        X,
        ops=["TensorListResize"],
        id="to its first item",
        falls_back=True,
    ),
    *cases(
        "TensorListResize",
        ("shrunk, then grown", lambda x, n: stack(resize(resize(listed(x), n), 5)), X, I32(2)),
        ("from nothing", lambda x: stack(resize(listed(x, [2, 3]), 1)), X[:0]),
        ("bad size", lambda x, n: stack(resize(listed(x), n)), X, I32(-1)),
    ),
    *cases(
        "TensorListGather",
        ("repeats", lambda x, i: gather(listed(x), i), X, I32([3, 0, 3])),
        ("none", lambda x, i: gather(listed(x), i, [2, 3]), X, I32([])),
        ("bad index", lambda x, i: gather(listed(x), i), X, I32([4])),
    ),
    *cases(
        "TensorListScatter",
        (
            "gaps",
            lambda x, i: stack(raw.TensorListScatter(tensor=x, indices=i, element_shape=-1)),
            X,
            I32([5, 0, 2, 1]),
        ),
    ),
    *cases(
        "TensorListScatterV2",
        ("longer", lambda x, i: stack(scatter(x, i, 7)), X, I32([5, 0, 2, 0])),
        ("bad: too short", lambda x, i: stack(scatter(x, i, 5)), X, I32([5, 0, 2, 1])),
        ("bad negative index", lambda x, i: stack(scatter(x, i, -1)), X, I32([3, -1, 2, 1])),
        ("bad count", lambda x, i: stack(scatter(x, i, -1)), X, I32([0])),
    ),
    *cases(
        "TensorListScatterIntoExistingList",
        ("grows", lambda x, i: stack(scatter_into(x, i)), X, I32([5, 1, 0, 4])),
    ),
    *cases(
        "TensorListSplit TensorListConcatV2",
        ("uneven", lambda x, n: concat(split(x, n)), X, I64([1, 0, 3])),
        ("unset, like the others", lambda x, n: concat(resize(split(x, n), 3)), X, I64([2, 2])),
        (
            "unset, as told",
            lambda x, n: concat(resize(split(x, n), 3), leading=[0, 0, 5]),
            X,
            I64([1, 3]),
        ),
        ("no items", lambda x, n: concat(split(x, n), [-1, 2, 3]), X[:0], I64([])),
        ("bad sum", lambda x, n: concat(split(x, n)), X, I64([1, 2])),
        ("bad negative length", lambda x, n: concat(split(x, n)), X, I64([5, -1])),
    ),
    *cases(
        "TensorListConcat",
        ("items", lambda x: raw.TensorListConcat(input_handle=listed(x), element_dtype=F32), X),
        (
            "bad scalars",
            lambda x: raw.TensorListConcat(input_handle=listed(x), element_dtype=F32),
            floats(3),
        ),
    ),
    *cases(
        "TensorListConcatLists",
        ("two", lambda x: join(listed(x), listed(-x[:1])), X),
        ("bad shapes", lambda x: join(listed(x), listed(x, [2, 3])), X),
    ),
    *cases(
        "TensorListPushBackBatch",
        ("two", push_batch, X, X[:2]),
        ("bad count", push_batch, X, X[:3]),
    ),
    *cases(
        "TensorListElementShape",
        ("partial", lambda x: element_shape(listed(x, [-1, 3])), X),
        ("unknown", lambda x: element_shape(listed(x)), X),
    ),
]
