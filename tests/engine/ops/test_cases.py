"""Every case in `cases/`, against TensorFlow. `-k FAMILY` picks one file."""

import numpy as np
import pytest
import tensorflow as tf

from engine.frontends.savedmodel.core_ops import supported_ops
from tests.engine.ops.all_cases import CASES
from tests.engine.ops.array_checks import check_equivalent
from tests.engine.ops.cases.datasets import older
from tests.support import oracle

# TensorFlow takes these, but they are too unusual for the host back end.
LEFT_TO_NUMPY = (
    "SparseCross unsorted",
    "Cast toward zero",
    "MatrixTriangularSolve singular",
    "TensorListGetItem unset, like the others",
    "ParseExampleV2 unpacked values and unknown fields",
    "Reshape zero beside -1",
    "Substr UTF8_CHAR [1, -4, 5, -1, 1] [2, 2, 1, 9, -1]",
)


@pytest.mark.parametrize("case", CASES)
def test_op(case):
    assert not oracle.check(case) or case.id in LEFT_TO_NUMPY or case.falls_back


def dense_table(version, **reserved):
    def build(query):
        create = getattr(tf.raw_ops, f"MutableDenseHashTable{version}")
        table = create(value_dtype=tf.int64, empty_key=np.int64(-9), **reserved)
        insert, find = (getattr(tf.raw_ops, f"LookupTable{n}{version}") for n in ("Insert", "Find"))
        with tf.control_dependencies(
            [insert(table_handle=table, keys=query[:2], values=query[1:])]
        ):
            return find(table_handle=table, keys=query, default_value=np.int64(-1))

    return oracle.program(build, np.int64([5, 2**60, 0]))


def test_the_first_dense_table_which_tensorflow_can_no_longer_run():
    check_equivalent(dense_table(""), dense_table("V2", deleted_key=np.int64(-8)))


def test_the_tuning_dataset_whose_thread_now_and_then_crashes_tensorflow():
    check_equivalent(older("ModelDataset"), older("PrivateThreadPoolDataset", num_threads=1))


def test_every_op_has_a_case():
    tested = {op for param in CASES for op in param.values[0].ops} | {"MutableDenseHashTable"}
    tested |= {"ModelDataset"}
    tested |= {op for op in supported_ops() if op.startswith("CudnnRNN")}  # see test_cudnn.py
    assert supported_ops().keys() - tested == set()
