"""Every case in `cases/`, against TensorFlow. `-k FAMILY` picks one file."""

import numpy as np
import pytest
import tensorflow as tf

from engine.frontends.savedmodel.core_ops import supported_ops
from tests.engine.ops.all_cases import CASES
from tests.engine.ops.array_checks import check_equivalent
from tests.support import oracle


@pytest.mark.parametrize("case", CASES)
def test_op(case):
    oracle.check(case)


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


def test_every_op_has_a_case():
    tested = {op for param in CASES for op in param.values[0].ops} | {"MutableDenseHashTable"}
    assert supported_ops().keys() - tested == set()
