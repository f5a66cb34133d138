"""A byte-pair tokeniser that caches its words, laid out as keras-hub's is."""

import numpy as np
import tensorflow as tf
import tensorflow_text as text

from tests.engine.ops.tokeniser_samples import random_texts
from tests.support import oracle
from tests.support.oracle import strings

MERGES = ["a a", "b c", "a b", "aa a", "ab bc", "c aa", "a bc", "bc bc", "\u0200 a", "aa aa"]
ALPHABET = [chr(byte if 32 < byte < 127 else 0x101 + byte) for byte in range(256)]
TEXTS = random_texts(
    200, [b"a", b"a", b"b", b"c", b"bc", b" ", b"<end>", b"\xff", "é".encode()], 14
)


def table(keys, values, default):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def key_of(words):
    return tf.bitcast(tf.fingerprint(words), tf.int64)


def tokeniser(texts, choose=tf.argmin):
    letters = table(strings([bytes([byte]) for byte in range(256)]), ALPHABET, "")
    ranks, none = table(MERGES, np.arange(len(MERGES)), 99), 99
    cache = tf.lookup.experimental.MutableHashTable(tf.int64, tf.string, "")
    tf.compat.v1.add_to_collection("table_initializer", cache.insert(key_of(["<end>"]), ["END"]))

    def merge_once(parts, splits, _):
        grid = tf.RaggedTensor.from_row_splits(parts, splits).to_tensor()
        grid = tf.pad(grid, [[0, 0], [0, 1]])
        found = ranks.lookup(tf.strings.join([grid[:, :-1], grid[:, 1:]], " "))
        goes_on = tf.reduce_any(found < none, 1)
        step = tf.range(tf.shape(found, tf.int64)[1]) - choose(found, 1)[:, None]
        grid = tf.where(
            goes_on[:, None] & tf.equal(step, 0), grid[:, :-1] + grid[:, 1:], grid[:, :-1]
        )
        kept = tf.ragged.boolean_mask(
            grid, tf.not_equal(grid, "") & ~(goes_on[:, None] & tf.equal(step, 1))
        )
        return kept.values, kept.row_splits, goes_on

    def learn():
        unseen = tf.boolean_mask(words.values, tf.equal(cached, ""))
        spelt = tf.strings.bytes_split(unseen)
        parts, splits, _ = tf.while_loop(
            lambda *state: tf.reduce_any(state[2]),
            merge_once,
            (letters.lookup(spelt.values), spelt.row_splits, tf.ones_like(unseen, bool)),
            (tf.TensorShape([None]),) * 3,
        )
        merged = tf.strings.reduce_join(
            tf.RaggedTensor.from_row_splits(parts, splits), 1, separator=" "
        )
        with tf.control_dependencies([cache.insert(key_of(unseen), merged)]):
            return cache.lookup(key_of(words.values))

    words = text.regex_split(texts, " ")
    cached = cache.lookup(key_of(words.values))
    cached.set_shape([None])
    found = tf.cond(tf.reduce_any(tf.equal(cached, "")), learn, lambda: cached)
    return words.with_values(found).to_tensor(shape=[None, 8])


def loaded(function):
    case = oracle.program(function, TEXTS)
    oracle.check(case, [oracle.VARIANTS[0], oracle.VARIANTS[-1]])
    return oracle.engine_signature(oracle.trace(case), "host", lambda _: [None])


def test_the_cache_is_not_filled():
    signature = loaded(tokeniser)
    assert not signature.stateful
    assert "MergeBytePairs" in [step.nodes[0].op for step in signature.plan.steps]
    # TensorFlow's loop would take a step for each of these merges, over the whole word.
    (pieces,) = signature({"in000": strings(["a" * 400_000])}).values()
    assert pieces[0, 0].replace(b" ", b"") == b"a" * 400_000


def test_a_loop_that_merges_otherwise_is_kept():
    def rightmost(ranks, axis):
        return tf.shape(ranks, tf.int64)[1] - 1 - tf.argmin(ranks[:, ::-1], axis)

    assert loaded(lambda texts: tokeniser(texts, rightmost)).stateful
