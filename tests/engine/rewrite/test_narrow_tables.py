"""Embedding tables in bfloat16 and int8, against TensorFlow on the table that they stand for."""

import numpy as np
import pytest
import tensorflow as tf

from engine import EngineError
from engine.compile import signatures
from engine.compile.breakdown import every_step
from engine.dtypes import BFLOAT16
from engine.rewrite.passes import optimise
from engine.rewrite.precision import tables
from tests.engine.rewrite.test_embedding_bags import BAGS, FAULTS, lookup
from tests.support import oracle
from tests.support.oracle import floats, ints, program

LEVELS = ints(80, 16, low=-127, high=128)
LEVELS[:, 0] = 127
# Rows of very different sizes, and one of zeros, which both kinds hold exactly.
TABLE = (LEVELS * 2.0 ** ints(80, 1, low=-20, high=-4)).astype("float32")
TABLE[3] = 0
IDS = np.int32([[0, 3, 79], [5, 5, 1]])
STORED = {"bfloat16": BFLOAT16, "int8": np.int8}
VARIANTS = [oracle.VARIANTS[0], oracle.VARIANTS[2], oracle.VARIANTS[5]]


@pytest.fixture(params=STORED)
def kind(request, monkeypatch):
    def narrowed(graph, inputs, environment):
        graph = optimise(graph, inputs, environment)
        return tables.narrow_tables(graph, request.param, environment)

    monkeypatch.setattr(tables, "_LEAST_BYTES", 256)
    monkeypatch.setattr(signatures, "optimise", narrowed)
    return request.param


def signature_of(case, device="both"):
    return oracle.engine_signature(oracle.trace(case), device, lambda shape: (None, *shape[1:]))


def stored(signature):
    used = (t for step in every_step(signature.plan) for node in step.nodes for t in node.inputs)
    return {t.dtype for t in used if t.is_constant and t.value.size >= 90}


def wrapped(ids):
    return tf.gather(TABLE, tf.where(ids < 0, ids + len(TABLE), ids))


def summed(ids):
    return tf.sparse.segment_sqrt_n(TABLE, tf.reshape(ids, [-1]), [0, 0, 0, 2, 2, 3], 5)


def read_whole(ids):
    table = tf.constant(TABLE)
    return tf.gather(table, ids[0, 0]) * table


def looped(ids):
    return tf.map_fn(lambda row: tf.gather(TABLE, row), ids, fn_output_signature=tf.float32)


LOOK_UPS = {
    "plain": program(lambda ids: tf.gather(TABLE, ids), IDS),
    "rows of matrices": program(lambda ids: tf.gather(TABLE.reshape(80, 4, 4), ids), IDS),
    "wrapped": program(wrapped, -IDS),
    "segments": program(summed, IDS),
    "in a loop": program(looped, IDS),
    "bag": lookup(*BAGS["uneven"], table=TABLE),
    "bag with negative ids": lookup(*BAGS["negative ids"], table=TABLE, combiner="sum"),
}


@pytest.mark.parametrize("name", LOOK_UPS)
def test_look_up(kind, name):
    assert not oracle.check(LOOK_UPS[name], VARIANTS)
    signature = signature_of(LOOK_UPS[name])
    assert stored(signature) == {np.dtype(STORED[kind])}
    assert "reference" not in {step.backend for step in every_step(signature.plan)}


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(program(lambda ids: tf.gather(TABLE, ids), IDS + 1), id="past the end"),
        pytest.param(program(lambda ids: tf.gather(TABLE, ids), -IDS), id="negative"),
        pytest.param(program(wrapped, -IDS - 2), id="too negative to wrap"),
        pytest.param(program(summed, IDS + 1), id="segments"),
        pytest.param(lookup(*FAULTS["id past the table"], table=TABLE[:6]), id="bag"),
    ],
)
def test_a_bad_id_gets_the_error_of_float32(kind, case, monkeypatch):
    inputs = {f"in{i:03}": array for i, array in enumerate(oracle.trace(case).feeds.values())}
    served = [signature_of(case, device) for device in ("cpu", "host")]
    monkeypatch.undo()
    errors = set()
    for signature in (*served, signature_of(case)):
        with pytest.raises(EngineError) as caught:
            signature(inputs)
        errors.add((caught.value.code, str(caught.value)))
    assert len(errors) == 1


def test_each_value_is_within_half_a_step(kind):
    table, ids = floats(80, 16) * floats(80, 1, seed=1), np.arange(80, dtype="int32")
    (rows,) = signature_of(program(lambda x: tf.gather(table, x), ids))({"in000": ids}).values()
    sizes = np.abs(table)
    bound = sizes / 256 if kind == "bfloat16" else sizes.max(1, keepdims=True) / 253.9
    assert (np.abs(rows - table) <= bound).all() and (rows != table).any()


def test_look_ups_still_batch(kind):
    assert signature_of(LOOK_UPS["wrapped"]).unbatchable_reason is None


@pytest.mark.parametrize(
    "build",
    [
        pytest.param(lambda ids: tf.gather(TABLE, ids % 16, axis=1), id="columns"),
        pytest.param(lambda ids: tf.gather(np.where(TABLE, TABLE, np.inf), ids), id="infinities"),
        pytest.param(read_whole, id="read whole as well"),
    ],
)
def test_tables_that_stay_float32(kind, build):
    assert stored(signature_of(program(build, IDS))) == {np.dtype("float32")}
