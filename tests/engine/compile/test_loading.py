"""Bundles as TensorFlow writes them, whole and damaged."""

import mmap
import shutil
import struct
import tempfile
from contextlib import suppress

import cramjam
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.protobuf import saved_model_pb2

import engine
from engine import InvalidInput, LoadError, Options, UnsupportedOps
from engine.ops.state.checkpoint import Checkpoint
from engine.ops.state.sstable import read_table
from engine.protos.checksum import masked_crc32c
from engine.system.memory import HOUSEKEEPING
from tests.support.oracle import assert_same, check, floats, ints, program, strings

tf1 = tf.compat.v1
X, WEIGHTS = floats(3, 200), floats(200, 4)
INDEX, DATA = "variables/variables.index", "variables/variables.data-00000-of-00001"


def export_tf2(directory, words, options=None):
    module = tf.Module()
    module.weights = tf.Variable(WEIGHTS)
    lines = tf.lookup.TextFileIndex
    module.table = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(
            str(words), tf.string, lines.WHOLE_LINE, tf.int64, lines.LINE_NUMBER
        ),
        -1,
    )
    product = tf.function(lambda x: {"y": x @ module.weights})
    find = tf.function(lambda word: {"id": module.table.lookup(word)})
    signatures = {
        "serving_default": product.get_concrete_function(tf.TensorSpec([None, 200])),
        "find": find.get_concrete_function(tf.TensorSpec([None], tf.string)),
    }
    tf.saved_model.save(module, str(directory), signatures, options)


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    file = tmp_path_factory.mktemp("words") / "words.txt"
    file.write_text("red\ngreen\n")
    return file


@pytest.fixture(scope="module")
def original(tmp_path_factory, words):
    directory = tmp_path_factory.mktemp("original")
    export_tf2(directory, words)
    return directory


@pytest.fixture
def bundle(original, tmp_path):
    return shutil.copytree(original, tmp_path / "1")


def assert_answers(directory, **options):
    model = engine.load(directory, Options(**options))
    assert_same(model.predict({"x": X})["y"], tf.matmul(X, WEIGHTS).numpy())
    return model


def read_proto(directory):
    return saved_model_pb2.SavedModel.FromString((directory / "saved_model.pb").read_bytes())


def test_variables_assets_and_init_ops(bundle):
    found = assert_answers(bundle).predict({"word": ["green", "blue"]}, "find")
    assert found["id"].tolist() == [1, -1]


def test_loading_writes_nothing_and_needs_no_files_afterwards(bundle):
    def listing():
        return {path: path.stat().st_mtime_ns for path in bundle.rglob("*")}

    before, model = listing(), assert_answers(bundle)
    assert listing() == before
    shutil.rmtree(bundle)
    assert model.predict({"x": X[:0]})["y"].shape == (0, 4)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_text_format(bundle, encoding, newline):
    text = text_format.MessageToString(read_proto(bundle))
    (bundle / "saved_model.pbtxt").write_text(text, encoding, newline=newline)
    (bundle / "saved_model.pb").unlink()
    assert_answers(bundle)


def test_one_variable_sliced_across_shards(tmp_path, words):
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=1000)
    export_tf2(tmp_path, words, tf.saved_model.SaveOptions(experimental_sharding_callback=policy))
    assert len(list(tmp_path.glob("variables/*.data-*"))) > 2
    assert_answers(tmp_path)


def test_tf1_partitioned_variables_and_tags(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        x = tf1.placeholder(tf.float32, [None, 200])
        weights = tf1.get_variable(
            "w",
            initializer=lambda shape, dtype, partition_info: WEIGHTS[
                partition_info.var_offset[0] :
            ][: shape[0]],
            shape=WEIGHTS.shape,
            partitioner=tf1.fixed_size_partitioner(3),
            use_resource=False,
        )
        signature = tf1.saved_model.predict_signature_def({"x": x}, {"y": x @ weights.as_tensor()})
        session.run(tf1.global_variables_initializer())
        builder = tf1.saved_model.Builder(str(tmp_path / "1"))
        builder.add_meta_graph_and_variables(session, ["train"])
        builder.add_meta_graph(["serve", "gpu"], {"serving_default": signature})
        builder.save()
    assert_answers(tmp_path / "1", tags=("gpu", "serve"))
    with pytest.raises(LoadError, match=r"tagged \['serve'\], only .*'gpu', 'serve'"):
        engine.load(tmp_path / "1")


def test_checkpoints_hold_every_dtype(tmp_path):
    numeric = "float16 bfloat16 float64 complex64 int8 uint16 int64 uint64 bool".split()  # noqa: SIM905
    saved = {name: ints(2, 3, low=0).astype(tf.as_dtype(name).as_numpy_dtype) for name in numeric}
    saved |= {"text": strings([[b"", b"a\0"], [b"\xff" * 200, b"b"]]), "none": floats(0, 2)}
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "c"),
        tensor_names=list(saved),
        shape_and_slices=[""] * len(saved),
        tensors=list(map(tf.constant, saved.values())),
    )
    checkpoint = Checkpoint(tmp_path / "c")
    for name, array in saved.items():
        assert_same(checkpoint.read(name.encode()), array, 0, name)


def snappy_table(entries):
    """LevelDB's layout, with one compressed data block."""

    def varints(*numbers):
        encoded = bytearray()
        for number in numbers:
            while number > 127:
                encoded.append(number & 127 | 128)
                number >>= 7
            encoded.append(number)
        return bytes(encoded)

    table = bytearray()

    def block(items):
        plain = b"".join(varints(0, len(k), len(v)) + k + v for k, v in items.items())
        stored = bytes(cramjam.snappy.compress_raw(plain + struct.pack("<II", 0, 1))) + b"\1"
        handle = varints(len(table), len(stored) - 1)
        table.extend(stored + struct.pack("<I", masked_crc32c(stored)))
        return handle

    data = block(entries)
    footer = (block({}) + block({b"\xff": data})).ljust(40, b"\0")
    return bytes(table) + footer + struct.pack("<Q", 0xDB4775248B80FB57)


def test_snappy_index(bundle):
    index = bundle / INDEX
    index.write_bytes(snappy_table(read_table(index.read_bytes())))
    assert tf.train.list_variables(str(bundle / "variables/variables"))  # TensorFlow reads it too
    assert_answers(bundle)


DAMAGE = {
    "missing": lambda file: file.unlink(),
    "empty": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "a text pointer": lambda file: file.write_text("version git-lfs/spec/v1\noid sha256:0\n"),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["saved_model.pb", INDEX, DATA])
def test_a_damaged_file_is_named_at_load(bundle, name, damage):
    DAMAGE[damage](bundle / name)
    with pytest.raises(LoadError, match=name):
        engine.load(bundle)


def test_a_missing_asset_is_named_at_load(bundle):
    (bundle / "assets/words.txt").unlink()
    with pytest.raises(LoadError, match=r"words\.txt"):
        engine.load(bundle)


def test_all_missing_ops_are_named_at_once(bundle):
    proto = read_proto(bundle)
    renamed = {"MatMul": "Frobnicate", "LookupTableFindV2": "Twiddle"}
    for function in proto.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            node.op = renamed.get(node.op, node.op)
    (bundle / "saved_model.pb").write_bytes(proto.SerializeToString())
    with pytest.raises(UnsupportedOps) as caught:
        engine.load(bundle)
    assert caught.value.ops == ["Frobnicate", "Twiddle"]


def mutations(data, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        changed = bytearray(data)
        for position in rng.integers(len(data), size=rng.integers(1, 4)):
            changed[position] = rng.choice([0, 1, 127, 128, 255, rng.integers(256)])
        yield bytes(changed)


@pytest.mark.parametrize("name", [INDEX, DATA])
def test_a_fuzzed_checkpoint_fails_cleanly_or_answers_rightly(bundle, name):
    refused = 0
    for data in mutations((bundle / name).read_bytes(), 60):
        (bundle / name).write_bytes(data)
        try:
            assert_answers(bundle, device="reference")
        except LoadError:
            refused += 1
    assert refused > 30


def test_fuzzed_index_entries_with_valid_checksums_fail_cleanly(bundle):
    entries, refused = read_table((bundle / INDEX).read_bytes()), 0
    for key, value in entries.items():
        for changed in mutations(value, 60):
            (bundle / INDEX).write_bytes(snappy_table(entries | {key: changed}))
            try:
                assert_answers(bundle, device="reference")
            except LoadError:
                refused += 1
    assert refused > 60


def test_a_fuzzed_graph_fails_cleanly(bundle):
    refused = 0
    for data in mutations((bundle / "saved_model.pb").read_bytes(), 400):
        (bundle / "saved_model.pb").write_bytes(data)
        try:
            model = engine.load(bundle)
        except LoadError:
            refused += 1
        else:
            with suppress(InvalidInput):
                model.predict({"x": X})
    assert refused > 100


def test_only_equal_signatures_share_a_plan(tmp_path):
    module = tf.Module()
    module.one, module.other = tf.Variable(WEIGHTS), tf.Variable(-WEIGHTS)
    bodies = {
        "first": lambda x: x @ module.one + 1,
        "twin": lambda x: x @ module.one + 1,
        "variable": lambda x: x @ module.other + 1,
        "constant": lambda x: x @ module.one + 2,
        "operands": lambda x: 1 - x @ module.one,
    }
    spec = tf.TensorSpec([None, 200])
    functions = {name: tf.function(f).get_concrete_function(spec) for name, f in bodies.items()}
    tf.saved_model.save(module, str(tmp_path), functions)
    signatures = engine.load(tmp_path).signatures
    for name, body in bodies.items():
        assert signatures[name].name == name
        assert_same(signatures[name]({"x": X})["output_0"], body(X).numpy())
    assert [n for n in bodies if signatures[n].plan is signatures["first"].plan] == [*bodies][:2]


@pytest.mark.parametrize("writable", [True, False])
def test_spare_weights_leave_memory_and_still_serve_fallbacks(tmp_path, monkeypatch, writable):
    module, weights = tf.Module(), floats(200, 6000)
    module.weights = tf.Variable(weights)
    product = tf.function(lambda x: x @ module.weights)
    signature = product.get_concrete_function(tf.TensorSpec([1, 200]))
    tf.saved_model.save(module, str(tmp_path / "1"), signature)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path if writable else tmp_path / "absent"))
    model = engine.load(tmp_path / "1", Options(device="cpu"))
    HOUSEKEEPING.submit(int).result()
    shutil.rmtree(tmp_path / "1")
    (step,) = model.signature().plan.steps
    assert isinstance(step.nodes[0].inputs[1].value.base, mmap.mmap) == writable
    assert not list(tmp_path.iterdir())
    # Three rows are not what the signature declares, so the reference kernels answer.
    assert_same(model.predict({"x": X})["output_0"], tf.matmul(X, weights).numpy(), 1e-4)


def test_a_function_that_tensorflow_batches():
    def twice(x):
        return tf.nondifferentiable_batch_function(1, 8, 0)(lambda rows: rows @ WEIGHTS)(x) * 2

    check(program(twice, X, ops=["BatchFunction"]))


def test_a_graph_deeper_than_the_recursion_limit(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        y = x = tf1.placeholder(tf.float32, [None])
        for _ in range(1500):
            y = tf.raw_ops.Sin(x=y)
        tf1.saved_model.simple_save(session, str(tmp_path / "1"), {"x": x}, {"y": y})
        wanted = session.run(y, {x: X[0]})
    assert_same(engine.load(tmp_path / "1").predict({"x": X[0]})["y"], wanted, 1e-4)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"z": X}, r"missing \['x'\], unknown \['z'\]"),
        ({"x": X > 0}, "'x' must be float32, but bool"),
        ({"x": X[0]}, r"shape \[200\], but the signature declares \[-1, 200\].*outer list"),
        ({"x": [["a"]]}, "'x' cannot be made a float32"),
    ],
)
def test_a_bad_call_names_the_input(original, inputs, message):
    with pytest.raises(InvalidInput, match=message):
        engine.load(original).predict(inputs)
