"""The rewrite of sparse embedding lookups, against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import oracle
from tests.support.oracle import floats, program

TABLE = floats(6, 3)
# Rows of the entries, their ids, and the number of rows.
BAGS = {
    "uneven": ([0, 0, 0, 2, 3, 3], [1, 5, 1, 0, 2, 4], 5),
    "one id each": ([0, 1, 2], [3, 3, 0], 3),
    "one id or none": ([1, 3], [3, 0], 4),
    "out of order": ([2, 0, 2, 1], [1, 2, 3, 4], 3),
    "negative ids": ([0, 0, 1, 2], [-1, 2, -3, 4], 3),
    "one row": ([0, 0, 0], [1, 2, 2], 1),
    "one row of one id": ([0], [4], 1),
    "one row longer than the table": ([0] * 8, [0, 1, 2, 3, 4, 5, 0, 1], 1),
    "one empty row": ([], [], 1),
    "no entries": ([], [], 3),
}
FAULTS = {
    "id past the table": ([0, 1], [0, 6], 2),
    "id past the table, in one row": ([0], [6], 1),
    "row past the shape": ([0, 1], [0, 1], 1),
    "huge row": ([0, 1 << 40], [0, 1], 2),
    "negative row": ([-1, 0], [0, 1], 2),
}


def lookup(rows, ids, count, table=TABLE, fails=False, **options):
    def build(indices, ids, width):
        indices, ids = tf.reshape(indices, [-1, 2]), tf.reshape(ids, [-1])
        ids = tf.reshape(ids, tf.shape(indices)[:1])
        sparse = tf.SparseTensor(indices, ids, [count, tf.reshape(width, [])])
        return tf.nn.safe_embedding_lookup_sparse(table, sparse, **options)

    indices = np.int64([rows, range(len(rows))]).T
    return program(build, indices, np.int64(ids), np.int64(9), fails=fails)


def ops_run(case):
    signature = oracle.engine_signature(oracle.trace(case), "reference", lambda shape: shape)
    return {node.op for step in signature.plan.steps for node in step.nodes}


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("name", BAGS)
def test_lookup_is_one_op(name, combiner):
    case = lookup(*BAGS[name], combiner=combiner)
    oracle.check(case)
    assert "EmbeddingBag" in ops_run(case)


@pytest.mark.parametrize("name", FAULTS)
def test_faults_are_rejected(name):
    case = lookup(*FAULTS[name], fails=True)
    oracle.check(case)
    assert "EmbeddingBag" in ops_run(case)


@pytest.mark.parametrize(
    "options",
    [{"default_id": 2}, {"max_norm": 1.0}, {"table": floats(6, 1)}],
    ids=["default id", "clipped vectors", "linear model"],
)
def test_variants(options):
    oracle.check(lookup(*BAGS["uneven"], **options))
