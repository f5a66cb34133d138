from pathlib import Path

import numpy as np
import tensorflow as tf

from tests.support.oracle import floats, ints, program, strings

Dataset, raw = tf.data.Dataset, tf.raw_ops
slices = Dataset.from_tensor_slices
X, N, WORDS = floats(7, 2), np.int64([3, 1, 4, 1, 5, 0, 2]), strings(["a b", "", "c d e", "a b"])
VOCABULARY = Path(__file__).with_name("vocabulary.tsv")


def everything(dataset):
    return dataset.cardinality(), dataset.padded_batch(100).get_single_element()


def pipeline(ops, build, *inputs, id="", **expected):
    """The elements and the cardinality of what `build` makes from the inputs' slices."""

    def run(*tensors):
        return everything(build(*map(slices, tensors)))

    return program(run, *inputs, ops=ops.split(), id=id, **expected)


def traced(ops, function, *inputs, id="", **expected):
    """As an export has it: in a function, with AutoGraph."""
    return program(tf.function(function), *inputs, ops=ops.split(), id=id, **expected)


def older(op, spec=None, **arguments):
    """An op that TensorFlow's Python no longer writes, applied to a dataset of numbers."""

    def build(dataset):
        given = {name: v(dataset) if callable(v) else v for name, v in arguments.items()}
        shape = [] if spec is None else spec
        types = {} if op == "PaddedBatchDataset" else {"output_types": [tf.int64]}
        variant = getattr(raw, op)(
            input_dataset=tf.data.experimental.to_variant(dataset),
            output_shapes=[shape],
            **types,
            **given,
        )
        return tf.data.experimental.from_variant(variant, tf.TensorSpec(shape, tf.int64))

    return pipeline(op, build, N)


def calling(function):
    spec = tf.TensorSpec([], tf.int64)
    return lambda _: tf.function(function, autograph=False).get_concrete_function(spec)


def through_a_layer(x, scale):
    weights = tf.Variable(floats(2, 3))
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([0, 1], [5.0, 6.0]), -1.0)

    def layer(rows):
        return tf.tanh(rows @ weights) * scale + table.lookup(tf.cast(rows[:, :1], tf.int32))

    return everything(slices(x).batch(3).map(layer).unbatch())


def ragged_and_sparse(words):
    split = slices(words).map(tf.strings.split)
    ragged = slices(tf.strings.split(words)).ragged_batch(9).get_single_element()
    sparse = split.map(tf.sparse.from_dense).batch(2).unbatch().batch(9).get_single_element()
    return ragged, sparse


def looping(x):
    total, rows = 0.0, tf.TensorArray(tf.float32, 0, dynamic_size=True)
    for index, row in slices(x).enumerate():
        if index == 5:
            break
        total += tf.reduce_sum(row)
        rows = rows.write(rows.size(), row * total)
    for row in iter(slices(x).batch(2)):
        total *= tf.reduce_max(row)
    return total, rows.stack(), len(slices(x).repeat(2))


def stepping(x):
    iterator = iter(slices(x))
    return next(iterator), next(iterator), iterator.get_next_as_optional().has_value()


def by_hand(create, get, x):
    types = {"output_types": [tf.float32], "output_shapes": [[None]]}
    names = {} if "Anonymous" in create else {"shared_name": "", "container": ""}
    handle, *deleter = tf.nest.flatten(getattr(raw, create)(**names, **types))
    variant = tf.data.experimental.to_variant(slices(x))
    with tf.control_dependencies([raw.MakeIterator(dataset=variant, iterator=handle)]):
        first = getattr(raw, get)(iterator=handle, **types)
    with tf.control_dependencies(first):
        done = [raw.DeleteIterator(handle=handle, deleter=each) for each in deleter]
    with tf.control_dependencies(done):
        return tf.identity(first[0])


def from_a_table(words):
    pairs = Dataset.zip(slices(["c d e", "a b"]), Dataset.range(2))
    return tf.data.experimental.table_from_dataset(pairs, num_oov_buckets=1).lookup(words)


def tuned(dataset):
    options = tf.data.Options()
    options.deterministic = True
    return dataset.prefetch(2).with_options(options).cache().repeat(2)


def checked(number):
    with tf.control_dependencies([tf.debugging.assert_greater(number, np.int64(1))]):
        return number * 2


def bucketed(dataset):
    lists = dataset.map(lambda n: tf.range(n))
    return lists.bucket_by_sequence_length(lambda row: tf.shape(row)[0], [2, 4], [2, 3, 9])


def spread(number):
    return Dataset.range(number * 10, number * 11)


def _interleaving(version, **tuning):
    settings = {"other_arguments": [], "cycle_length": 2, "block_length": 2, **tuning}
    return older(f"ParallelInterleaveDataset{version}", f=calling(spread), **settings)


_NO_NAMES = []
CASES = [
    pipeline("TensorSliceDataset DatasetToSingleElement DatasetCardinality", lambda x: x, X),
    pipeline("ZipDataset", Dataset.zip, X, WORDS),
    pipeline("TakeDataset SkipDataset", lambda x: x.skip(2).take(3).take(-1).take(9), X),
    pipeline("ConcatenateDataset", lambda x, y: x.skip(-1).concatenate(y.skip(1)), X, X + 1),
    pipeline("RepeatDataset", lambda x: x.repeat(2).repeat().take(17), N),
    pipeline("RepeatDataset", lambda x: x.take(0).repeat().concatenate(x), N, id="nothing"),
    pipeline("ShardDataset", lambda x: x.shard(3, 1), N),
    pipeline("UniqueDataset", lambda x: x.unique(), WORDS),
    pipeline("BatchDatasetV2", lambda x: x.batch(3), X),
    pipeline("UnbatchDataset", lambda x: x.batch(3, drop_remainder=True).unbatch(), WORDS),
    pipeline("ParallelBatchDataset", lambda x: x.batch(2, True, num_parallel_calls=2), N),
    pipeline("RebatchDatasetV2", lambda x: x.batch(2).rebatch([3, 1]), X),
    pipeline(
        "PaddedBatchDatasetV2",
        lambda x: x.map(tf.strings.split).padded_batch(3, [4], "-"),
        WORDS,
        falls_back=True,
    ),
    pipeline("MapDataset", lambda x, n: Dataset.zip(x, n).map(lambda a, b: (b, a * 2, 7)), X, N),
    pipeline("ParallelMapDatasetV2", lambda x: x.map(tf.nn.softmax, tf.data.AUTOTUNE), X),
    pipeline(
        "MapAndBatchDataset", lambda x: x.apply(tf.data.experimental.map_and_batch(tf.abs, 2)), X
    ),
    pipeline("FilterDataset", lambda x: x.filter(lambda n: n > 1), N),
    pipeline("TakeWhileDataset", lambda x: x.take_while(lambda n: n < 5), N),
    pipeline("ScanDataset", lambda x: x.scan(np.int64(1), lambda s, n: (s + n, s * n)), N),
    pipeline("FlatMapDataset RangeDataset", lambda x: x.flat_map(spread), N),
    pipeline("InterleaveDataset", lambda x: x.interleave(spread, 3, 2), N),
    pipeline("ParallelInterleaveDatasetV4", lambda x: x.interleave(spread, 20, 1, 2), N),
    pipeline("GroupByWindowDataset", bucketed, N, falls_back=True),
    *(
        pipeline(
            "WindowDataset",
            lambda x, how=how: x.window(*how).map(lambda w: w.batch(9).get_single_element()),
            X,
            id=str(how),
        )
        for how in [(3, 1, 1, True), (2, 3, 2, False), (2, 4, 1, True)]
    ),
    pipeline(
        "DirectedInterleaveDataset",
        lambda x, y, n: Dataset.choose_from_datasets([x, y], n.map(lambda i: i % 2), False),
        N,
        N[:2] + 10,
        N,
    ),
    pipeline("IgnoreErrorsDataset", lambda x: x.map(checked).prefetch(1).ignore_errors(), N),
    pipeline(
        "AssertCardinalityDataset",
        lambda x: x.unique().apply(tf.data.experimental.assert_cardinality(6)),
        N,
    ),
    pipeline("PrefetchDataset OptionsDataset", tuned, X),
    pipeline("ShuffleDataset", lambda x: x.shuffle(3, 5, False).repeat(2), N),
    pipeline("RewriteDataset", lambda x: x.enumerate(3), WORDS),
    traced(
        "ShuffleDatasetV3 DummySeedGenerator",
        lambda n: everything(slices(n).shuffle(4, seed=1).repeat(3)),
        N,
    ),
    traced(
        "CacheDatasetV2 DummyMemoryCache",
        lambda n: everything(slices(n).shuffle(9, seed=2).cache().repeat(2)),
        N,
    ),
    program(lambda x: everything(Dataset.from_tensors((x, "a"))), X, ops=["TensorDataset"]),
    program(
        lambda x: everything(tf.data.experimental.from_list([(x, 1), (x * 2, 2)])),
        X,
        ops=["ListDataset"],
    ),
    program(
        lambda n: everything(Dataset.range(n[0], -n[2], -2, output_type=tf.float32)),
        N,
        ops=["RangeDataset"],
        id="falling",
    ),
    program(
        lambda: everything(tf.data.TextLineDataset([str(VOCABULARY)] * 2)),
        ops=["TextLineDataset"],
        directory=VOCABULARY.parent,
    ),
    program(from_a_table, WORDS, ops=["InitializeTableFromDataset"]),
    program(through_a_layer, X, floats(3), ops=["MapDataset"], id="captures"),
    program(
        ragged_and_sparse, WORDS, ops=["BatchDatasetV2"], id="ragged and sparse", falls_back=True
    ),
    program(
        lambda x, k: slices(x).reduce(
            (0, tf.zeros([2])), lambda s, row: (s[0] + k, s[1] + tf.reshape(row, [2]))
        ),
        X,
        ints(),
        ops=["ReduceDataset"],
    ),
    traced("", looping, X, id="for"),
    traced("AnonymousIteratorV3 MakeIterator IteratorGetNextAsOptional", stepping, X[:2]),
    *(
        program(lambda x, pair=pair: by_hand(*pair[:2], x), X, ops=pair)
        for pair in [
            ("Iterator", "IteratorGetNext"),
            ("IteratorV2", "IteratorGetNextSync"),
            ("AnonymousIterator", "IteratorGetNext"),
            ("AnonymousIteratorV2", "IteratorGetNext", "DeleteIterator"),
        ]
    ),
    older("BatchDataset", [None], batch_size=3),
    older(
        "PaddedBatchDataset",
        [None],
        batch_size=3,
        padded_shapes=[np.int64([])],
        padding_values=[np.int64(0)],
    ),
    older("ParallelMapDataset", other_arguments=[], num_parallel_calls=2, f=calling(lambda n: -n)),
    _interleaving("V2", num_parallel_calls=2),
    _interleaving("V3", num_parallel_calls=2),
    older("CacheDataset", filename=""),
    older("MaxIntraOpParallelismDataset", max_intra_op_parallelism=1),
    older("PrivateThreadPoolDataset", num_threads=1),
    older("OptimizeDataset", optimizations=_NO_NAMES),
    older(
        "OptimizeDatasetV2",
        **{f"optimizations_{kind}": _NO_NAMES for kind in ("enabled", "disabled", "default")},
    ),
    program(lambda n: slices(n).take(0).get_single_element(), N, id="no element", fails=True),
    program(lambda n: slices(n).get_single_element(), N, id="many elements", fails=True),
    program(
        lambda x, n: slices((x, n)).batch(9).get_single_element(),
        X,
        N[1:],
        id="uneven slices",
        fails=True,
    ),
    program(
        lambda n: slices(n).map(tf.range).batch(9).get_single_element(),
        N,
        id="uneven batch",
        fails=True,
    ),
    program(
        lambda n: Dataset.range(3).batch(n).get_single_element(),
        np.int64(0),
        id="batch of none",
        fails=True,
    ),
    program(
        lambda n: Dataset.range(n).map(tf.range).padded_batch(9, [2]).get_single_element(),
        np.int64(4),
        id="longer than its padding",
        fails=True,
    ),
    program(
        lambda n: everything(Dataset.range(n).apply(tf.data.experimental.assert_cardinality(2))),
        np.int64(3),
        id="another cardinality",
        fails=True,
    ),
    traced("IteratorGetNext", stepping, X[:1], id="past the end", fails=True),
]
