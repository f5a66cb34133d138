import numpy as np
import tensorflow as tf

from tests.support.oracle import case, strings

WORDS = (np.int64([[0, 0], [0, 1], [2, 0]]), strings(["a", "b\0", ""]), np.int64([3, 2]))
NUMBERS = (
    np.int64([[0, 0], [0, 3], [1, 0], [2, 1]]),
    np.int64([5, -1, 7, 2**40]),
    np.int64([3, 4]),
)
UNSORTED = (np.int64([[0, 0], [2, 0], [1, 0]]), *WORDS[1:])
DENSE_WORDS, DENSE_NUMBERS = strings([["x", "y"]] * 3), np.int64([[1], [-2], [3]])


def inputs(sparse, dense):
    indices, values, shapes = ([column[part] for column in sparse] for part in range(3))
    return {"indices": indices, "values": values, "shapes": shapes, "dense_inputs": dense}


def cross(sparse, dense, buckets=None, **expectations):
    """Hashed, if there is a number of buckets."""
    dtype = tf.string if buckets is None else tf.int64
    return case(
        "SparseCross",
        **inputs(sparse, dense),
        hashed_output=buckets is not None,
        num_buckets=buckets or 0,
        hash_key=0xDECAFCAFFE,
        out_type=dtype,
        internal_type=tf.int64,
        **expectations,
    )


def keyed(dense, strong, buckets, salt=(3, -4), **expectations):
    return case(
        "SparseCrossHashed",
        **inputs([WORDS, NUMBERS], dense),
        num_buckets=np.int64(buckets),
        strong_hash=np.bool_(strong),
        salt=np.int64(salt),
        **expectations,
    )


def ragged(splits, hashed, **expectations):
    return case(
        "RaggedCross",
        ragged_values=[strings(["p", "q", "r"]), np.int64([4, 5, -6])],
        ragged_row_splits=[np.int32(splits), np.int32([0, 1, 2, 3])],
        sparse_indices=[NUMBERS[0]],
        sparse_values=[NUMBERS[1]],
        sparse_shape=[NUMBERS[2]],
        dense_inputs=[DENSE_WORDS],
        input_order="DRSR",
        hashed_output=hashed,
        num_buckets=1000 * hashed,
        hash_key=-12345,
        out_values_type=tf.int64 if hashed else tf.string,
        out_row_splits_type=tf.int32,
        **expectations,
    )


CASES = [
    cross([WORDS, NUMBERS], [DENSE_WORDS, DENSE_NUMBERS], id="joined"),
    cross([WORDS, NUMBERS], [DENSE_WORDS, DENSE_NUMBERS], 0, id="hashed"),
    cross([], [DENSE_WORDS[:, :1], DENSE_NUMBERS], 97, id="one value a row"),
    cross([], [DENSE_WORDS[:0], DENSE_NUMBERS[:0]], 97, id="no rows"),
    cross([UNSORTED], [DENSE_NUMBERS], id="unsorted"),
    cross([WORDS], [DENSE_NUMBERS[:2]], fails=True, id="batch sizes"),
    cross([WORDS], [DENSE_NUMBERS[:, 0]], fails=True, id="vector"),
    cross([(WORDS[0][:2], *WORDS[1:])], [], fails=True, id="few indices"),
    case("SparseCrossV2", **inputs([WORDS, NUMBERS], [DENSE_NUMBERS]), sep=strings("\0")),
    keyed([DENSE_WORDS, DENSE_NUMBERS], False, 0),
    keyed([DENSE_WORDS], True, 10**12, id="strong"),
    ragged([0, 2, 2, 3], False),
    ragged([0, 2, 2, 3], True, id="hashed"),
    ragged([0, 2, 3], False, fails=True, id="batch sizes"),
    ragged([0, 2, 1, 3], False, fails=True, id="falling splits"),
]
