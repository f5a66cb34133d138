"""Which graphs over records, texts, sparse and ragged tensors are batched.

TensorFlow decides both ways: a batched graph gives each group of rows the answer that it has in
the whole batch, and each near miss really has some group that it treats otherwise.
"""

import numpy as np
import pytest
import tensorflow as tf

from tests.support import oracle
from tests.support.oracle import floats, ints, strings

tf1 = tf.compat.v1
TEXTS = strings(["b a c a", "", "c", "d e f g h i a", "é b"])
TABLE = floats(20, 3)
LENGTHS = np.int32([2, 0, 1, 5, 3])


def example(**features):
    made = tf.train.Example()
    for key, values in features.items():
        for value in values:
            kind = {bytes: "bytes_list", int: "int64_list", float: "float_list"}[type(value)]
            getattr(made.features.feature[key], kind).value.append(value)
    return made.SerializeToString()


def sequence_example(length):
    made = tf.train.SequenceExample()
    made.context.feature["n"].int64_list.value.append(length)
    for step in range(length):
        made.feature_lists.feature_list["x"].feature.add().float_list.value.append(step + 1)
        made.feature_lists.feature_list["ids"].feature.add().int64_list.value.extend(range(step))
    return made.SerializeToString()


# Both lists hold 11 values in all, but not as many in each record.
RECORDS = strings(
    [
        example(age=[9.0 * n], ids=range(1, n + 1), other=range(m), tags=[b"x", b"y", b"z"][:m])
        for n, m in zip(LENGTHS.tolist(), [1, 3, 2, 0, 5], strict=True)
    ]
)
SEQUENCES = strings([sequence_example(length) for length in LENGTHS])


def parsed(records, key, feature=tf.io.VarLenFeature, dtype=tf.int64, **options):
    return tf.io.parse_example(records, {key: feature(dtype=dtype, **options)})[key]


def ids(records):
    return parsed(records, "ids")


def tags(records):
    return parsed(records, "tags", dtype=tf.string)


def words(texts):
    return tf.strings.to_hash_bucket_fast(tf.strings.split(texts), 19) + 1


def padded(texts, default=0):
    return words(texts).to_tensor(default)


def rows(x, dtype=tf.int32):
    return tf.shape(x, dtype)[0]


def embedded(tokens):
    return tf.gather(TABLE, tokens)


def mask_of(tokens):
    return tf.cast(tokens > 0, tf.float32)[..., None]


def fixed_width(sparse, width):
    shape = [sparse.dense_shape[0], width]
    return tf.sparse.to_dense(tf.SparseTensor(sparse.indices, sparse.values, shape))


def parts_of_table():
    return [tf.constant(part) for part in (TABLE[:7], TABLE[7:14], TABLE[14:])]


def looked_up(texts):
    pairs = tf.lookup.KeyValueTensorInitializer(["a", "c"], np.int64([0, 1]))
    return tf.lookup.StaticVocabularyTable(pairs, 3).lookup(texts)


def sequence_features(records):
    lists = {
        "x": tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True),
        "ids": tf.io.RaggedFeature(tf.int64),
    }
    context, steps, lengths = tf.io.parse_sequence_example(
        records, {"n": tf.io.FixedLenFeature([], tf.int64)}, lists
    )
    return (
        context,
        tf.reduce_sum(steps["x"], 1),
        steps["ids"].to_tensor(shape=[None, 3, 2]),
        lengths,
    )


def truncated_then_padded(texts):
    cut = padded(texts)[:, :3]
    return tf.pad(cut, [[0, 0], [0, 3 - tf.shape(cut)[1]]])


def through_unique(records, combine):
    sparse = ids(records)
    distinct, places = tf.unique(sparse.values)
    each = combine(distinct, places)
    return tf.math.unsorted_segment_sum(each, sparse.indices[:, 0], rows(records))


def by_row(records, values):
    sparse = ids(records)
    return tf.math.unsorted_segment_sum(values(sparse), sparse.indices[:, 0], rows(records))


def decoded(logits):
    steps = tf.transpose(logits, [1, 0, 2])
    (paths,), scores = tf.nn.ctc_greedy_decoder(steps, tf.fill([rows(logits)], 6))
    return fixed_width(paths, 6), scores


def definite(x):
    return x @ tf.linalg.matrix_transpose(x) + np.eye(3, dtype="float32")


def crops(images, owners):
    boxes = tf.tile([[0.0, 0.1, 0.8, 0.9]], [rows(images), 1])
    return tf.image.crop_and_resize(images, boxes, owners, [2, 2])


def ranges_of(texts, before, after):
    tokens = words(texts)
    places = tf.ragged.range(tokens.row_starts() + before, tokens.row_limits() + after)
    values = tf.concat([tokens.values, [0]], 0) if after else tokens.values
    return tf.gather(values, places).to_tensor(shape=[None, 9])


BATCHED = {
    "dense features": (
        lambda r: parsed(r, "age", tf.io.FixedLenFeature, tf.float32, shape=[]),
        RECORDS,
    ),
    "ragged feature": (lambda r: tf.reduce_sum(parsed(r, "ids", tf.io.RaggedFeature), 1), RECORDS),
    "sequence examples": (sequence_features, SEQUENCES),
    "csv": (
        lambda t: tf.io.decode_csv(t, [[0.5], ["x"]]),
        strings(["1,a", ",", "2,", "3,b", ",c"]),
    ),
    "raw bytes": (lambda t: tf.io.decode_raw(t, tf.int16), strings(["ab", "cd", "ef", "gh", "ij"])),
    "padded bytes": (lambda t: tf.io.decode_raw(t, tf.uint8, fixed_length=4), TEXTS),
    "table with buckets": (looked_up, TEXTS),
    "sparse embedding": (lambda r: tf.nn.safe_embedding_lookup_sparse(TABLE, ids(r)), RECORDS),
    "partitioned sparse embedding": (
        lambda r: tf.nn.safe_embedding_lookup_sparse(parts_of_table(), ids(r), max_norm=1.0),
        RECORDS,
    ),
    "embedding of a dense tensor's entries": (
        lambda x: tf.nn.safe_embedding_lookup_sparse(TABLE, tf.sparse.from_dense(x)),
        ints(5, 2, 3, low=0, high=3),
    ),
    "partitioned embedding": (
        lambda x: tf.nn.embedding_lookup(parts_of_table(), x),
        ints(5, 2, low=0, high=20),
    ),
    "indicator": (
        lambda r: tf.reduce_sum(tf.one_hot(tf.sparse.to_dense(ids(r), -1), 6), 1),
        RECORDS,
    ),
    "sparse of a fixed width": (lambda r: fixed_width(ids(r), 6), RECORDS),
    "sparse sum": (lambda r: tf.sparse.reduce_sum(ids(r), 1), RECORDS),
    "sparse counts": (
        lambda r: tf.math.bincount(ids(r), minlength=4, maxlength=4, axis=-1),
        RECORDS,
    ),
    "sparse product": (
        lambda x: tf.sparse.sparse_dense_matmul(tf.sparse.from_dense(tf.nn.relu(x)), TABLE),
        floats(5, 20),
    ),
    "cross": (
        lambda r: tf.nn.safe_embedding_lookup_sparse(
            TABLE, tf.sparse.cross_hashed([ids(r), tags(r)], 20)
        ),
        RECORDS,
    ),
    "dense cross": (
        lambda t: tf.reshape(tf.sparse.to_dense(tf.sparse.cross([t[:, None]] * 2)), [-1]),
        TEXTS,
    ),
    "ragged cross": (
        lambda t: tf.ragged.cross([words(t), t[:, None]]).to_tensor(shape=[None, 2]),
        TEXTS,
    ),
    "distinct values": (
        lambda r: through_unique(r, lambda values, at: tf.gather(embedded(values), at)),
        RECORDS,
    ),
    "column numbers": (lambda r: by_row(r, lambda sparse: sparse.indices[:, 1]), RECORDS),
    "fixed length": (lambda t: words(t).to_tensor(shape=[None, 3]), TEXTS),
    "ragged sum": (lambda t: tf.reduce_sum(embedded(words(t)), 1), TEXTS),
    "ragged mean": (lambda t: tf.reduce_mean(embedded(words(t)), 1), TEXTS),
    "ragged join": (lambda t: tf.strings.reduce_join(tf.strings.split(t), 1, separator="-"), TEXTS),
    "ragged slice": (lambda t: tf.reduce_sum(words(t)[:, 1:3], 1), TEXTS),
    "ragged tail": (lambda t: tf.reduce_sum(words(t)[:, -2:], 1), TEXTS),
    "ragged lengths": (lambda t: words(t).row_lengths() * 2, TEXTS),
    "ragged range": (lambda n: tf.reduce_sum(tf.ragged.range(n), 1), LENGTHS),
    "ragged to sparse": (lambda t: tf.sparse.reduce_max(words(t).to_sparse(), 1), TEXTS),
    "ragged table": (
        lambda n: tf.reduce_sum(tf.gather(tf.ragged.range(np.arange(6)), n), 1),
        LENGTHS,
    ),
    "characters of words": (
        lambda t: tf.strings.unicode_decode(tf.strings.split(t), "UTF-8").to_tensor(
            shape=[None, 3, 2]
        ),
        TEXTS,
    ),
    "unicode round trip": (
        lambda t: tf.strings.unicode_encode(tf.strings.unicode_decode(t, "UTF-8") + 1, "UTF-8"),
        TEXTS,
    ),
    "n-grams": (
        lambda t: tf.strings.ngrams(tf.strings.split(t), [1, 2]).to_tensor(shape=[None, 4]),
        TEXTS,
    ),
    "padding masked out": (
        lambda t: tf.reduce_sum(embedded(padded(t)) * mask_of(padded(t)), 1),
        TEXTS,
    ),
    "padding replaced": (
        lambda t: tf.reduce_max(
            tf.where(padded(t)[..., None] > 0, embedded(padded(t)), -np.inf), 1
        ),
        TEXTS,
    ),
    "padding cut": (lambda t: tf.pad(padded(t), [[0, 0], [0, 3]])[:, :3], TEXTS),
    "padding made up": (truncated_then_padded, TEXTS),
    "sequence mask": (lambda n: tf.reduce_sum(tf.sequence_mask(n, dtype=tf.int32), 1), LENGTHS),
    "own element": (
        lambda x, n: tf.gather_nd(x, tf.stack([tf.range(rows(x)), n], 1)),
        floats(5, 6, 2),
        LENGTHS,
    ),
    "own element set": (
        lambda x, n: tf.tensor_scatter_nd_add(x, tf.stack([tf.range(rows(x)), n], 1), x[:, 0]),
        floats(5, 6),
        LENGTHS,
    ),
    "crops": (lambda x: crops(x, tf.range(rows(x))), floats(5, 4, 4, 1)),
    "colour": (lambda x: tf.image.adjust_contrast(x, 2.0), floats(5, 4, 4, 3)),
    "combined suppression": (
        lambda b, s: tf.image.combined_non_max_suppression(b, s, 2, 3),
        floats(5, 6, 1, 4, low=0, high=1),
        floats(5, 6, 2),
    ),
    "sorting": (lambda x: (tf.sort(x), tf.searchsorted(tf.sort(x), x)), floats(5, 4)),
    "spectrum": (lambda x: abs(tf.signal.stft(x, 16, 8)), floats(5, 50)),
    "ctc": (decoded, floats(5, 6, 3)),
    "linear algebra": (
        lambda x: (tf.linalg.logdet(definite(x)), tf.linalg.solve(definite(x), x)),
        floats(5, 3, 3),
    ),
    "rows as right-hand sides": (
        lambda x: tf.transpose(tf.linalg.solve(definite(TABLE[:3]), tf.transpose(x))),
        floats(5, 3),
    ),
}

NEAR_MISSES = {
    "padded to the longest": (padded, TEXTS),
    "sparse made dense": (lambda r: tf.sparse.to_dense(ids(r)), RECORDS),
    "padded feature": (
        lambda r: parsed(r, "ids", tf.io.FixedLenSequenceFeature, shape=[], allow_missing=True),
        RECORDS,
    ),
    "mean over padding": (lambda t: tf.reduce_mean(tf.cast(padded(t), tf.float32), 1), TEXTS),
    "padding embedded": (lambda t: tf.reduce_sum(embedded(padded(t)), 1), TEXTS),
    "padding shifted": (lambda t: tf.reduce_sum(padded(t) + 1, 1), TEXTS),
    "padding is a class": (lambda t: tf.reduce_sum(tf.one_hot(padded(t), 20), 1), TEXTS),
    "padding can be least": (lambda t: tf.reduce_min(padded(t), 1), TEXTS),
    "padding times a row": (
        lambda t, n: tf.reduce_sum(padded(t, 1) * tf.cast(n, tf.int64)[:, None], 1),
        TEXTS,
        LENGTHS,
    ),
    "replaced padding added up": (
        lambda t, x: tf.reduce_prod(
            tf.reduce_sum(tf.where(padded(t)[..., None] > 0, x[:, None], 1.0), 2), 1
        ),
        TEXTS,
        floats(5, 2),
    ),
    "padding cut but not made up": (lambda t: padded(t)[:, :3], TEXTS),
    "padding of two kinds": (
        lambda t: tf.pad(padded(t), [[0, 0], [0, 3]], constant_values=7)[:, :3],
        TEXTS,
    ),
    "padding at the front": (lambda t: tf.pad(padded(t), [[0, 0], [3, 0]])[:, -3:], TEXTS),
    "padding in the middle": (
        lambda t: tf.pad(tf.concat([padded(t)] * 2, 1), [[0, 0], [0, 3]])[:, :3],
        TEXTS,
    ),
    "the width": (lambda t: tf.fill([rows(t)], tf.shape(padded(t))[1]), TEXTS),
    "the count": (lambda t: tf.fill([rows(t)], tf.size(words(t).values)), TEXTS),
    "inverted sequence mask": (
        lambda n: tf.reduce_sum(tf.cast(~tf.sequence_mask(n), tf.int32), 1),
        LENGTHS,
    ),
    "mask of other lengths": (
        lambda n: tf.reduce_sum(
            tf.sequence_mask(n + 2, tf.maximum(0, tf.reduce_max(n)), tf.int32), 1
        ),
        LENGTHS,
    ),
    "row numbers": (lambda x: tf.range(rows(x)), LENGTHS),
    "row numbers as values": (lambda r: by_row(r, lambda sparse: sparse.indices[:, 0]), RECORDS),
    "row numbers as ids": (lambda x: embedded(tf.range(rows(x))), LENGTHS),
    "row starts": (lambda t: words(t).row_starts(), TEXTS),
    "running total of values": (lambda r: by_row(r, lambda s: tf.cumsum(s.values)), RECORDS),
    "another feature's values": (lambda r: by_row(r, lambda _: parsed(r, "other").values), RECORDS),
    "sum of two features": (
        lambda r: by_row(r, lambda sparse: sparse.values + parsed(r, "other").values),
        RECORDS,
    ),
    "last row may be empty": (
        lambda r: tf.math.segment_sum(ids(r).values, ids(r).indices[:, 0]),
        RECORDS,
    ),
    "segments by column": (
        lambda r: tf.math.unsorted_segment_sum(ids(r).values, ids(r).indices[:, 1], rows(r)),
        RECORDS,
    ),
    "places among distinct values": (
        lambda t: tf.unique(t)[1],
        TEXTS,
    ),
    "totals of distinct values": (
        lambda r: through_unique(
            r,
            lambda values, at: tf.gather(
                tf.math.unsorted_segment_sum(tf.ones_like(at), at, tf.size(values)), at
            ),
        ),
        RECORDS,
    ),
    "signed zeros": (
        lambda x: tf.gather(1 / tf.unique(x)[0], tf.unique(x)[1]),
        np.float32([0.0, -0.0, 1, 2, 3]),
    ),
    "filled row outside its own shape": (
        lambda r: tf.reduce_sum(tf.sparse.to_dense(tf.sparse.fill_empty_rows(ids(r), 9)[0]), 1),
        RECORDS,
    ),
    "sparse sum over rows": (lambda r: tf.sparse.reduce_sum(ids(r), 0), RECORDS),
    "sparse tensors side by side": (
        lambda r: fixed_width(tf.sparse.concat(1, [ids(r), ids(r)]), 10),
        RECORDS,
    ),
    "range into the next row": (lambda t: ranges_of(t, 0, 1), TEXTS),
    "n-grams of padding": (
        lambda t: tf.strings.ngrams(tf.strings.split(t), 2, pad_values="_").to_tensor(
            shape=[None, 4]
        ),
        TEXTS,
    ),
    "counts of free length": (lambda x: tf.math.bincount(x[:, None], axis=-1), LENGTHS),
    "element of a chosen row": (
        lambda x, n: tf.gather_nd(x, tf.stack([n % 5, tf.range(rows(x))], 1)),
        floats(5, 5),
        LENGTHS,
    ),
    "crops of the first image": (
        lambda x: crops(x, tf.zeros([rows(x)], tf.int32)),
        floats(5, 4, 4, 1),
    ),
    "transform across rows": (lambda x: abs(tf.signal.fft2d(tf.complex(x, x))), floats(5, 4)),
    "rows of one matrix": (lambda x: tf.linalg.qr(x)[0], floats(5, 2)),
    "range from the data": (
        lambda x: tf.quantization.quantize_and_dequantize_v2(x, 0.0, 0.0, num_bits=3),
        floats(5, 4),
    ),
}
GROUPS = [slice(row, row + 1) for row in range(5)] + [slice(1, 3), slice(2, 5)]


def loaded(function, inputs):
    def build(tensor):
        return function(*(tf.ensure_shape(tensor(x), [None, *x.shape[1:]]) for x in inputs))

    traced = oracle.trace(oracle.Case("", (), build))
    return traced, oracle.engine_signature(traced, "cpu", lambda shape: (None, *shape[1:]))


def tensorflow_answers(traced):
    """For the whole batch, and then for each group: None where it is rejected."""
    with tf1.Session(graph=traced.graph, config=oracle._SESSION) as session:
        session.run(traced.init)
        yield session.run(traced.outputs, traced.feeds)
        for group in GROUPS:
            try:
                yield session.run(traced.outputs, {k: v[group] for k, v in traced.feeds.items()})
            except tf.errors.InvalidArgumentError:
                yield None


def assert_all_same(results, wanted):
    for got, want in zip(results, wanted, strict=True):
        oracle.assert_same(got, want, 1e-4)


def check_batched(function, *inputs):
    traced, signature = loaded(function, inputs)
    assert signature.unbatchable_reason is None
    whole, *alone = tensorflow_answers(traced)
    for group, wanted in zip([slice(None), *GROUPS], [whole, *alone], strict=True):
        assert_all_same([output[group] for output in whole], wanted)
        fed = dict(zip(signature.inputs, (x[group] for x in inputs), strict=True))
        assert_all_same(signature(fed).values(), wanted)


def check_near_miss(function, *inputs):
    traced, signature = loaded(function, inputs)
    (whole,), *alone = tensorflow_answers(traced)
    assert any(
        wanted is None or not np.array_equal(whole[group], wanted[0])
        for group, wanted in zip(GROUPS, alone, strict=True)
    )
    assert signature.unbatchable_reason


@pytest.mark.parametrize("name", BATCHED)
def test_rows_that_stay_apart_are_batched(name):
    check_batched(*BATCHED[name])


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_run_alone(name):
    check_near_miss(*NEAR_MISSES[name])
