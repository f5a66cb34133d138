import numpy as np
import tensorflow as tf

from tests.engine.ops.sparse_samples import ragged
from tests.support.oracle import case, const, floats, ints, program, strings

i64 = np.int64
ROWS, NESTED, WORDS = ragged(5), ragged(4, 2, (2,)), ragged(5, dtype="string", splits_dtype="int32")
NO_ROWS = [i64([0])], floats(0)
FALLING = [i64([0, 3, 2, 4])], floats(4)
SHORT = [i64([0, 2, 6])], floats(4)
IDS = [i64(5), i64([0, 0, 0, 2, 3, 3])], floats(6)
BY_ID = ["FIRST_DIM_SIZE", "VALUE_ROWIDS"]
NINE = np.float32(9)


def to_dense(tensor, shape=-1, default=NINE, types=None, **options):
    partitions, values = tensor
    return case(
        "RaggedTensorToTensor",
        shape=const(i64(shape)) if shape == -1 else i64(shape),
        values=values,
        default_value=default,
        row_partition_tensors=partitions,
        row_partition_types=types or ["ROW_SPLITS"] * len(partitions),
        **options,
    )


def to_sparse(tensor, **options):
    splits, values = tensor
    return case("RaggedTensorToSparse", rt_nested_splits=splits, rt_dense_values=values, **options)


def gather(tensor, indices, **options):
    splits, values = tensor
    return case(
        "RaggedGather",
        params_nested_splits=splits,
        params_dense_values=values,
        indices=indices,
        OUTPUT_RAGGED_RANK=len(splits) + indices.ndim - 1,
        **options,
    )


def ranges(starts, limits, deltas, dtype=np.int32, **options):
    bounds = {"starts": dtype(starts), "limits": dtype(limits), "deltas": dtype(deltas)}
    return case("RaggedRange", **bounds, **options)


def through_variant(tensor, batched, rank, between=lambda x: x, dtype=None, **options):
    def run(splits, values):
        encoded = tf.raw_ops.RaggedTensorToVariant(
            rt_nested_splits=splits, rt_dense_values=values, batched_input=batched
        )
        return tf.raw_ops.RaggedTensorFromVariant(
            encoded_ragged=between(encoded),
            input_ragged_rank=-1,
            output_ragged_rank=rank,
            Tvalues=dtype or values.dtype,
            Tsplits=splits[0].dtype if splits else tf.int64,
        )

    ops = ["RaggedTensorToVariant", "RaggedTensorFromVariant"]
    return program(run, *tensor, ops=ops, **options)


def map_rows(splits, values):
    rows = tf.RaggedTensor.from_row_splits(values, splits, validate=False)
    spec = tf.RaggedTensorSpec([None], tf.float32, ragged_rank=0)
    return tf.map_fn(lambda row: tf.concat([row, row[:1]], 0), rows, fn_output_signature=spec)


def fill(row_ids, rows, **options):
    arguments = {"value_rowids": i64(row_ids), "values": floats(len(row_ids)), "nrows": i64(rows)}
    return case("RaggedFillEmptyRows", default_value=NINE, **arguments, **options)


CASES = [
    to_dense(ROWS),
    to_dense(WORDS, [7, 2], strings("pad"), id="padded and cut"),
    to_dense(NESTED, [3, -1, 2, -1], floats(2), id="nested, with a default item"),
    to_dense(NO_ROWS, id="no rows"),
    to_dense(IDS, types=BY_ID, id="row ids"),
    to_dense(IDS, [3, 2], types=BY_ID, id="row ids, cut"),
    to_dense(([i64(2), i64([])], floats(0)), [-1, 3], types=BY_ID, id="row ids, no values"),
    to_dense(
        ([*IDS[0], i64([0, 1, 1, 3, 4, 6, 7])], floats(7)), types=[*BY_ID, "ROW_SPLITS"], id="mixed"
    ),
    to_dense(([i64(2), i64([0, 2])], floats(2)), types=BY_ID, fails=True, id="row id outside"),
    to_dense(ROWS, [2, 2, 2], fails=True, id="rank"),
    to_dense(NESTED, [2, 2, 2, 3], fails=True, id="inner size"),
    to_dense(NESTED, default=floats(3), fails=True, id="default shape"),
    to_sparse(NESTED),
    to_sparse(WORDS, id="strings"),
    to_sparse(NO_ROWS, id="no rows"),
    to_sparse(FALLING, fails=True, id="falling"),
    to_sparse(SHORT, fails=True, id="too few values"),
    gather(NESTED, i64([3, 0, 3])),
    gather(WORDS, ints(2, 3, low=0, high=5), id="matrix of indices"),
    gather(NESTED, i64(1), id="scalar index"),
    gather(ROWS, i64([]), id="no indices"),
    gather(ROWS, i64([-1]), fails=True, id="negative"),
    gather(ROWS, i64([5]), fails=True, id="outside"),
    gather(SHORT, i64([1]), fails=True, id="too few values"),
    ranges([0, 5, 8, 3], [4, 5, 1, 0], [3, 1, -2, 1]),
    ranges(0, [2, 3], 1, Tsplits=tf.int32, id="scalars broadcast"),
    ranges(0.5, [2, -1, 3.25], [0.25, -0.5, 1], np.float32, id="floats"),
    ranges(2**60, 2**60 + 3, 1, np.int64, id="past float64's precision"),
    ranges(0, 1, 0, fails=True, id="no step"),
    ranges([0], [1, 2], 1, fails=True, id="lengths"),
    through_variant(NESTED, True, 2),
    through_variant(NESTED, False, 2, id="whole"),
    through_variant(WORDS, True, 1, id="strings"),
    through_variant(NO_ROWS, True, 1, id="no rows"),
    through_variant(([], floats(3, 2)), True, 0, id="dense"),
    through_variant(NESTED, True, 3, lambda x: tf.reshape(x, [2, 2]), id="matrix of variants"),
    through_variant(NESTED, True, 1, lambda x: x[1], id="one row"),
    through_variant(NESTED, True, 1, fails=True, id="ragged rank"),
    through_variant(ROWS, True, 1, dtype=tf.int32, fails=True, id="dtype"),
    program(map_rows, ROWS[0][0], ROWS[1], ops=["RaggedTensorToVariant"], id="map_fn"),
    fill([0, 3, 1, 1], 6),
    fill([], 2, id="all empty"),
    fill([2], 2, fails=True, id="outside"),
]
