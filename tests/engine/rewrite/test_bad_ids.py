"""`zeros_for_bad_ids`. TensorFlow on a CPU gives the answer, from a table with a row of zeros."""

from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import tensorflow as tf

from engine import InvalidInput, Options
from engine import load as load_model
from tests.engine.analysis import test_uneven_rows as uneven
from tests.support import oracle, tflite
from tests.support.serving import DIGITS

TABLE = oracle.floats(5, 5, 3)
IDS = np.int32([[0, -1], [4, 5], [2**31 - 1, 2], [1, 3], [-6, 0]])


def sums(table, ids, **options):
    places = tf.where(tf.ones_like(ids, bool))
    sparse = tf.SparseTensor(places, tf.reshape(ids, [-1]), tf.shape(ids, tf.int64))
    return tf.nn.embedding_lookup_sparse(table[:, 0], sparse, None, "mean", **options)


LOOKUPS = {  # each with the axes that it reads by id
    "constant": (tf.gather, [0]),
    "variable": (lambda table, ids: tf.gather(tf.Variable(table), ids), [0]),
    "inner axis": (partial(tf.gather, axis=-2), [1]),
    "batched": (partial(tf.gather, axis=1, batch_dims=1), [1]),
    "one id": (lambda table, ids: tf.gather(table, ids[0, 1]), [0]),
    "paths": (tf.gather_nd, [0, 1]),
    "paths in a variable": (lambda table, ids: tf.Variable(table).gather_nd(ids), [0, 1]),
    "in a branch": (
        lambda table, ids: tf.cond(ids[0, 0] < 1, lambda: tf.gather(table, ids), lambda: 0.0),
        [0],
    ),
    "sums": (sums, [0]),
    "fast sums": (partial(sums, allow_fast_lookup=True), [0]),
}


def load(lookup, device, declare, **options):
    traced = oracle.trace(oracle.program(partial(lookup, TABLE), IDS))
    with patch.object(oracle, "Options", partial(Options, **options)):
        return oracle.engine_signature(traced, device, declare)


@pytest.mark.parametrize("name", LOOKUPS)
@pytest.mark.parametrize("device", ["reference", "cpu", "host"])
def test_zeros(name, device):
    lookup, axes = LOOKUPS[name]
    padded = np.pad(TABLE, [(0, int(axis in axes)) for axis in range(3)])
    wanted = lookup(padded, tf.constant(np.where((IDS < 0) | (IDS > 4), 5, IDS))).numpy()
    # With no rank to go by, the op stays whole.
    declare = (lambda _: None) if device == "reference" else (lambda shape: [None, shape[1]])
    signature = load(lookup, device, declare, zeros_for_bad_ids=True)
    oracle.assert_same(signature(IDS)["out000"], wanted)


@pytest.mark.parametrize("name", LOOKUPS)
def test_the_error_names_the_setting(name):
    with pytest.raises(InvalidInput, match=r"is not in \[0, 5\).*set zeros_for_bad_ids"):
        load(LOOKUPS[name][0], "cpu", list)(IDS)


def test_an_embedding_is_still_batched_and_compiled():
    signature = load(LOOKUPS["variable"][0], "cpu", lambda _: [None, 2], zeros_for_bad_ids=True)
    assert signature.unbatchable_reason is None
    assert {step.backend for step in signature.plan.steps} == {"cpu"}


def bag(records, table, is_weighted=False, **options):
    ids = uneven.ids(records)
    weights = ids.with_values(tf.cast(ids.values, tf.float32)) if is_weighted else None
    return tf.nn.safe_embedding_lookup_sparse(table, ids, weights, **options)


def first_ids(records, table):
    ids = uneven.parsed(records, "ids", tf.io.RaggedFeature)[:, :4]
    return tf.reduce_sum(tf.gather(table, ids), 1)


def projected(records, table):
    """Keras's Dense does this to a tensor of three axes. It gathers from a shape."""
    ids = uneven.fixed_width(uneven.ids(records), 6)
    return tf.tensordot(tf.gather(table, ids), uneven.TABLE[:3], 1)


@pytest.mark.parametrize(
    "lookup",
    [
        pytest.param(bag, id="sparse"),
        pytest.param(partial(bag, is_weighted=True), id="weighted"),
        pytest.param(partial(bag, allow_fast_lookup=True), id="without Unique"),
        pytest.param(first_ids, id="ragged slice"),
        pytest.param(projected, id="tensordot"),
    ],
)
def test_sparse_features_are_still_batched(lookup):
    table, records = uneven.TABLE[:3], uneven.RECORDS  # whose ids go up to 5
    wanted = lookup(tf.constant(records), np.pad(table, [(0, 3), (0, 0)])).numpy()
    with patch.object(oracle, "Options", partial(Options, zeros_for_bad_ids=True)):
        _, signature = uneven.loaded(partial(lookup, table=table), [records])
    assert signature.unbatchable_reason is None
    for group in (slice(None), *uneven.GROUPS):
        oracle.assert_same(signature(records[group])["out000"], wanted[group], 1e-4)


def test_a_gather_across_rows_is_not_batched():
    signature = load(
        lambda _, ids: tf.gather(ids, ids[:, 0]), "cpu", lambda _: [None, 2], zeros_for_bad_ids=True
    )
    assert "GatherV2" in signature.unbatchable_reason


@pytest.mark.parametrize("held", [tf.constant, tf.Variable])
def test_ids_that_come_as_a_mask_may_be_out_of_range_too(held):
    def lookup(table, ids):
        return tf.gather(held(table), tf.where(tf.reshape(ids, [-1]) > 0)[:, 0])

    wanted = lookup(np.pad(TABLE, [(0, 5), (0, 0), (0, 0)]), IDS).numpy()
    signature = load(lookup, "cpu", lambda _: [None, 2], zeros_for_bad_ids=True)
    oracle.assert_same(signature(IDS)["out000"], wanted)


def test_a_place_outside_a_shape_is_zero():
    signature = load(
        lambda _, ids: tf.gather(tf.shape(ids), [1, 2]),
        "cpu",
        lambda _: [None, 2],
        zeros_for_bad_ids=True,
    )
    assert signature(IDS)["out000"].tolist() == [2, 0]


def test_a_table_of_strings_has_no_zeros():
    def words(_, ids):
        return tf.gather(["a", "b"], ids)

    with pytest.raises(InvalidInput, match=r"is not in \[0, 2\)\. \("):
        load(words, "cpu", list, zeros_for_bad_ids=True)(IDS)


@pytest.mark.parametrize("is_set", [True, False])
def test_other_runtimes_say_that_it_has_no_effect(tmp_path, caplog, is_set):
    writer = tflite.Writer()
    writer.add("NEG", [writer.input("x", [None])], [writer.output("y", [None])])
    tflite.load(tmp_path, writer.finish(), zeros_for_bad_ids=is_set)
    for runtime in ("native", "tensorflow"):
        load_model(DIGITS, Options(runtime=runtime, zeros_for_bad_ids=is_set))
    warnings = [each for each in caplog.messages if "zeros_for_bad_ids has no effect" in each]
    remedies = ["Serve the SavedModel that it was converted from.", "Set its runtime to native."]
    assert [each.split(". ")[-1] for each in warnings] == remedies * is_set
