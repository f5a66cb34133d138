"""Runs one small graph in TensorFlow and in the engine, and compares.

    case("Softmax", logits=floats(2, 3))
    case("Sum", input=floats(2, 3), axis=[0], keep_dims=True, id="kept")
    case("GatherV2", params=const(floats(4, 2)), indices=np.int32([7]), axis=0, fails=True)
    program(lambda x: tf.cond(x[0] > 0, lambda: x, lambda: -x), floats(3), ops=["StatelessIf"])

Arrays are fed; `const(array)`, Python lists and scalars become constants. Besides the reference
kernels, each check covers the rewrites, shape inference and the CPU back end, with static and with
dynamic shapes, and any claim that rows are independent.
"""

import math
import zlib
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import tensorflow as tf

from engine import EngineError, LoadError, Options, dtypes
from engine.backends import host
from engine.backends.host import linker
from engine.compile.loading import load_bundle
from engine.frontends.savedmodel.bundle import Bundle
from engine.ops.registry import OPS, get_op
from engine.protos import message_class

tf1 = tf.compat.v1
TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "complex64": 2e-5}
# The second is how TensorFlow's Python fails on an error that quotes bytes which are not UTF-8.
REFUSALS = (tf.errors.OpError, UnicodeDecodeError)
_SESSION = tf1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=-1)
_SESSION.graph_options.rewrite_options.disable_meta_optimizer = True


def rng_for(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def floats(*shape, dtype="float32", low=-2.0, high=2.0, seed=0):
    return rng_for(shape, seed).uniform(low, high, shape).astype(dtype)


def ints(*shape, dtype="int32", low=-9, high=10, seed=0):
    return np.asarray(rng_for(shape, seed).integers(low, high, shape)).astype(dtype)


def strings(items):
    array = np.array(items, object)
    encoded = [item.encode() if isinstance(item, str) else item for item in array.flat]
    return np.array(encoded, object).reshape(array.shape)


@dataclass(frozen=True)
class const:
    value: np.ndarray


@dataclass(frozen=True)
class Case:
    id: str
    ops: tuple[str, ...]  # the ops that this case is the test of
    build: Callable  # gets a function that turns arrays into tensors, returns the outputs
    fails: bool = False  # TensorFlow rejects the inputs, and so must we
    tolerance: float | None = None
    # Replaces the comparison of values where TensorFlow's are not repeatable: compare(got, want).
    compare: Callable | None = None
    directory: Path = Path(__file__).parent  # where the graph may read files
    falls_back: bool = False  # the values are ones that the CPU back end leaves to NumPy
    producer: int | None = None  # an older GraphDef version, for ops that were since retired


def case(op, /, *, id="", **arguments):
    names = ("fails", "tolerance", "compare", "falls_back", "producer")
    expectations = {name: arguments.pop(name) for name in names if name in arguments}

    def build(tensor):
        return getattr(tf.raw_ops, op)(**{key: tensor(v) for key, v in arguments.items()})

    return Case(f"{op} {id}".strip(), (op,), build, **expectations)


def program(function, *inputs, ops=(), id="", **expectations):
    """`function` builds a TF1-style graph; table and variable initialisers run before it."""

    def build(tensor):
        return function(*map(tensor, inputs))

    return Case(f"{'+'.join(ops[:3])} {id}".strip(), tuple(ops), build, **expectations)


@dataclass
class Traced:
    graph: tf.Graph
    feeds: dict  # placeholder -> array
    outputs: list
    init: tf.Operation


def trace(case):
    feeds = {}

    def tensor(value):
        if isinstance(value, const):
            return tf.constant(value.value)
        if isinstance(value, np.ndarray | np.generic):
            # Without a shape, bad inputs get past TensorFlow's graph checks to its kernel.
            dtype = tf.string if value.dtype == object else tf.as_dtype(value.dtype)
            placeholder = tf1.placeholder(dtype, None if case.fails else [None] * value.ndim)
            feeds[placeholder] = np.asarray(value)
            return placeholder
        if isinstance(value, list) and any(
            isinstance(v, np.ndarray | np.generic | const) for v in value
        ):
            return [tensor(item) for item in value]
        return value

    with tf.Graph().as_default() as graph:
        if case.producer:
            old = tf1.GraphDef(versions={"producer": case.producer})
            old.node.add(name="old", op="NoOp")
            tf1.import_graph_def(old)
        built = case.build(tensor)
        if isinstance(built, tf.Operation):
            with tf.control_dependencies([built]):
                built = tf.constant(0)
        outputs = [tf.identity(t) for t in tf.nest.flatten(built, expand_composites=True)]
        init = tf.group(tf1.global_variables_initializer(), tf1.tables_initializer())
    return Traced(graph, feeds, outputs, init)


def tensorflow_answer(traced):
    with tf1.Session(graph=traced.graph, config=_SESSION) as session:
        session.run(traced.init)
        # A few of its kernels write into what they are fed.
        results = session.run(traced.outputs, {k: v.copy() for k, v in traced.feeds.items()})
    return [np.array(r, object) if isinstance(r, bytes) else np.asarray(r) for r in results]


def engine_signature(traced, device, declare, directory=Path(__file__).parent, threads=1):
    """`declare` maps an input's real shape to the one that the signature declares."""
    meta_graph = message_class("tensorflow.MetaGraphDef")()
    meta_graph.graph_def.ParseFromString(traced.graph.as_graph_def().SerializeToString())
    meta_graph.collection_def["saved_model_main_op"].node_list.value.append(traced.init.name)
    signature = meta_graph.signature_def["serving_default"]
    for position, (placeholder, array) in enumerate(traced.feeds.items()):
        info = signature.inputs[f"in{position:03}"]
        info.name = placeholder.name
        shape = tf.TensorShape(declare(array.shape)).as_proto()
        info.tensor_shape.ParseFromString(shape.SerializeToString())
    for position, output in enumerate(traced.outputs):
        signature.outputs[f"out{position:03}"].name = output.name
    bundle = Bundle(directory / "saved_model.pb", meta_graph)
    with only(device) as chosen:
        return load_bundle(bundle, Options(device=chosen, threads=threads)).signature()


@contextmanager
def only(backend):
    """Gives the device. In service, sizes decide between `cpu` and `host`, and both take part."""
    with ExitStack() as stack:
        if backend == "cpu":
            stack.enter_context(
                patch.object(host, "link", lambda plan, *_: host.Linked(plan, plan))
            )
        elif backend == "host":
            stack.enter_context(patch.object(linker, "most_items", lambda *_: math.inf))
        yield "cpu" if backend in ("host", "both") else backend


def assert_same(got, want, tolerance=None, where=""):
    assert got.dtype == want.dtype, f"{where}: dtype {got.dtype}, expected {want.dtype}"
    assert got.shape == want.shape, f"{where}: shape {got.shape}, expected {want.shape}"
    if dtypes.is_float(want.dtype) or want.dtype.kind == "c":
        limit = TOLERANCES.get(want.dtype.name, 1e-10) if tolerance is None else tolerance
        wide = complex if want.dtype.kind == "c" else float
        np.testing.assert_allclose(got.astype(wide), want.astype(wide), limit, limit, err_msg=where)
    else:
        assert got.tolist() == want.tolist(), where


# Name, device, and how input shapes are declared.
VARIANTS = [
    ("reference", "reference", lambda shape: None),
    ("cpu, static shapes", "cpu", lambda shape: shape),
    ("cpu, dynamic batch", "cpu", lambda shape: (None, *shape[1:]) if shape else ()),
    ("cpu, dynamic shapes", "cpu", lambda shape: [None] * len(shape)),
    ("host, unknown ranks", "host", lambda shape: None),
    ("host, static shapes", "host", lambda shape: shape),
]
EACH_BACKEND = [VARIANTS[0], VARIANTS[3], VARIANTS[4]]
HOST_VARIANTS = [VARIANTS[0], VARIANTS[-2]]


def check(case, variants=VARIANTS):
    """Returns whether the host back end left the inputs to NumPy."""
    traced = trace(case)
    definition = traced.graph.as_graph_def()
    nodes = [*definition.node, *(n for f in definition.library.function for n in f.node_def)]
    assert set(case.ops) <= {node.op for node in nodes}, "the case lacks an op that it names"
    if case.fails:
        with pytest.raises(REFUSALS):
            tensorflow_answer(traced)
    else:
        wanted = tensorflow_answer(traced)
    inputs = {f"in{i:03}": array for i, array in enumerate(traced.feeds.values())}
    for array in inputs.values():
        array.flags.writeable = False
    refused = False
    for name, device, declare in variants:
        if case.fails:
            with pytest.raises(EngineError) as caught:
                engine_signature(traced, device, declare, case.directory)(inputs)
            assert caught.value.code != "INTERNAL", f"{name}: {caught.value}"
            assert not isinstance(caught.value, LoadError) or "lacks" not in str(caught.value)
            continue
        signature = engine_signature(traced, device, declare, case.directory)
        results = list(signature(inputs).values())
        if device == "host":
            refused |= "inputs" in signature.placement.cpu_fallbacks
        else:
            _check_fallbacks(case, signature, [*inputs.values(), *wanted], name)
        if case.compare:
            case.compare(results, wanted)
            continue
        for position, (got, want) in enumerate(zip(results, wanted, strict=True)):
            assert_same(got, want, case.tolerance, f"{name}, output {position}")
        if signature.unbatchable_reason is None:
            check_rows(signature, inputs, wanted, case.tolerance)
    return refused


def _check_fallbacks(case, signature, arrays, variant):
    """Else the reference kernels would pass every test for the CPU back end."""
    allowed = {"empty", "inputs"} if case.falls_back else set()
    allowed |= set() if all(array.size for array in arrays) else {"empty"}
    counts = signature.placement.cpu_fallbacks
    assert counts.keys() <= allowed, f"{variant} fell back: {dict(counts)}"


def check_rows(signature, inputs, wanted, tolerance):
    counts = {len(array) for array in inputs.values()}
    for row in range(min(counts.pop(), 3) if len(counts) == 1 else 0):
        alone = signature({alias: array[row : row + 1] for alias, array in inputs.items()})
        for got, want in zip(alone.values(), wanted, strict=True):
            assert_same(got, want[row : row + 1], tolerance, f"row {row} alone")


def replace_kernel(patch, op, kernel):
    patch.setitem(OPS, op, replace(get_op(op), kernel=kernel))
