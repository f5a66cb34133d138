"""The container: its versions, its assertions, what it may lack, and damage."""

import numpy as np
import pytest
import tensorflow as tf
from jax import lax
from jax import numpy as jnp
from jax._src.interpreters import mlir
from jax._src.lib.mlir import ir
from jax.experimental import jax2tf
from jaxlib.mlir.dialects import stablehlo
from tensorflow.compiler.tf2xla.python import xla

from engine import EngineError, InvalidInput, LoadError, limits
from engine.compile.sample_inputs import find_recipe
from engine.compile.warmup import rehearsal
from tests.engine.frontends.stablehlo import exported
from tests.engine.frontends.stablehlo.exported import Export, check, feeds, signature_of
from tests.support import oracle
from tests.support.oracle import floats

X = floats(4, 6)


def assorted(x):
    steps = lax.scan(lambda total, row: (total + row, total * 2), x[:, 0], x.T)[1].T
    mask = np.arange(12).reshape(2, 6) % 5 > 1
    picked = jnp.where(mask[0] | mask[1], x[:, np.array([5, 1, 1, 0, 2, 3])], jnp.sort(x))
    return jnp.exp(picked @ floats(6, 2)), lax.cond(x.sum() > 0, jnp.sin, jnp.abs, steps)


# The first with bytecode 0, 1, 3, 4 and 6, then those that changed ops which JAX uses.
@pytest.mark.parametrize("version", "0.9.0 0.10.0 0.12.0 0.14.0 0.15.0 1.1.0 1.6.0 1.10.0".split())  # noqa: SIM905
def test_every_version(version):
    check(Export(assorted, (X,), version=version), exported.VARIANTS[1:2])


def test_a_version_that_tensorflow_cannot_read():
    def function(x):
        return *lax.top_k(x, 2), lax.erf(x)

    case = Export(function, (X,), version=stablehlo.get_current_version())
    for got, want in zip(signature_of(case)(feeds([X])).values(), function(X), strict=True):
        oracle.assert_same(got, np.asarray(want))


@pytest.mark.parametrize(
    ("shapes", "given", "message"),
    [
        ("b, t", [(0, 6), (0, 6)], "Expected value >= 1 for dimension variable 'b'"),
        ("b, t", [(4, 6), (6, 4)], r"args\[1\].shape\[0\] \(= 6\) and the specification 'b' \(= 4"),
        ("b, t", [(4, 6), (1, 6)], "Found inconsistency"),
        ("b, 2 * t", [(4, 5), (4, 5)], "Division had remainder 1"),
        ("b, t + 5", [(4, 5), (4, 5)], "Expected value >= 1 for dimension variable 't'"),
        ("b, 6", [(4, 6), (4, 1)], r"\(4, 1\)"),
    ],
)
def test_shapes_that_break_the_specification(shapes, given, message):
    graph = exported.traced(Export(lambda x, y: x[:, 1:] @ y[:, 1:].T, (X, X), shapes))
    graph.feeds = dict(zip(graph.feeds, (np.ones(shape, "f") for shape in given), strict=True))
    with pytest.raises(tf.errors.InvalidArgumentError):
        oracle.tensorflow_answer(graph)
    signature = oracle.engine_signature(graph, "both", lambda shape: [None, None])
    with pytest.raises(InvalidInput, match=message):
        signature(feeds(graph.feeds.values()))


@pytest.mark.parametrize("shapes", ["b + 2, ...", "2 * b, ..."])
def test_no_batching_where_a_request_alone_would_be_refused(shapes):
    assert (
        "depend on their number" in signature_of(Export(jnp.sin, (X,), shapes)).unbatchable_reason
    )


def test_a_call_back_to_tensorflow():
    def function(x):
        floor = jax2tf.call_tf(tf.math.floormod, call_tf_graph=True)
        return floor(x * 3, x + 5) + 1

    check(Export(function, (X,), None))


def test_state_that_is_only_written_back_leaves_a_model_batched():
    def build(x):
        mean, count = tf.Variable(X[0]), tf.Variable(0.0)
        convert = jax2tf.convert(
            lambda m, c, v: (v - m + c, m), polymorphic_shapes=[None, None, "b, 6"]
        )
        result, kept = convert(mean, count, tf.ensure_shape(x, [None, 6]))
        with tf.control_dependencies([mean.assign(kept)]):
            return tf.identity(result)

    case = oracle.program(build, X)
    oracle.check(case, oracle.VARIANTS[2:3])
    signature = oracle.engine_signature(oracle.trace(case), "both", oracle.VARIANTS[2][2])
    assert not signature.stateful and signature.unbatchable_reason is None


def serialised(text):
    with mlir.make_ir_context():
        return stablehlo.serialize_portable_artifact(ir.Module.parse(text), "1.13.0")


def calling(module, inputs, results, platforms=("CPU",)):
    def build(*tensors):
        attrs = {"Tout": [x.dtype for x in results], "Sout": [x.shape for x in results]}
        return xla.call_module(tensors, version=9, module=module, platforms=platforms, **attrs)

    return oracle.program(build, *inputs)


def on_matrices(body):
    return serialised(f"""
        !M = tensor<3x3xf32>
        !V = tensor<3xf32>
        !S = tensor<f32>
        func.func @main(%a: !M, %b: !M, %v: !V) -> !M {{
            {body}
            return %r : !M
        }}""")


def solve(left, lower, unit, transpose):
    return f"""%r = "stablehlo.triangular_solve"(%a, %b) {{
        left_side = {left}, lower = {lower}, unit_diagonal = {unit},
        transpose_a = #stablehlo<transpose {transpose}>}} : (!M, !M) -> !M"""


def factor(lower):
    return f"""%f = stablehlo.cholesky %a, lower = {lower} : !M
        {solve("true", lower, "false", "NO_TRANSPOSE").replace("%a", "%f")}"""


MATRICES = (
    floats(3, 3, seed=2, low=0, high=1) + 3 * np.eye(3, dtype="f"),
    floats(3, 3),
    X[0, :3] ** 2,
)


@pytest.mark.parametrize(
    "body",
    [
        solve("true", "true", "false", "TRANSPOSE"),
        solve("false", "false", "true", "NO_TRANSPOSE"),
        solve("false", "true", "false", "ADJOINT"),
        factor("true"),
        factor("false"),
        """%w = stablehlo.broadcast %v, sizes = [3] : (!V) -> !M
        %t = stablehlo.tuple %a, %w : tuple<!M, !M>
        %e = stablehlo.get_tuple_element %t[1] : (tuple<!M, !M>) -> !M
        %r = stablehlo.dot %b, %e : (!M, !M) -> !M""",
        """%r = "stablehlo.batch_norm_inference"(%a, %v, %v, %v, %v)
            {epsilon = 0.1 : f32, feature_index = 0 : i64} : (!M, !V, !V, !V, !V) -> !M""",
        """%r = "stablehlo.map"(%a, %b) ({ ^bb0(%x: !S, %y: !S):
            %z = stablehlo.atan2 %x, %y : !S
            stablehlo.return %z : !S }) {dimensions = array<i64: 0, 1>} : (!M, !M) -> !M""",
        """%s = stablehlo.slice %v [0:1] : (!V) -> tensor<1xf32>
        %x = stablehlo.reshape %s : (tensor<1xf32>) -> !S
        %p = stablehlo.is_finite %x : (!S) -> tensor<i1>
        %r = "stablehlo.if"(%p) ({ stablehlo.return %a : !M }, { stablehlo.return %b : !M })
            : (tensor<i1>) -> !M""",
    ],
    ids=range(9),
)
def test_ops_that_jax_does_not_export_for_a_cpu(body):
    oracle.check(calling(on_matrices(body), MATRICES, MATRICES[:1]), exported.VARIANTS[:2])


def load(module, platforms=("CPU",)):
    """Past TensorFlow's Python, which would read the module too."""
    graph = oracle.trace(calling(on_matrices("%r = stablehlo.abs %a : !M"), MATRICES, MATRICES[:1]))
    (call,) = (op for op in graph.graph.get_operations() if op.type == "XlaCallModule")
    call._set_attr("module", tf.compat.v1.AttrValue(s=module))
    names = tf.compat.v1.AttrValue.ListValue(s=[name.encode() for name in platforms])
    call._set_attr("platforms", tf.compat.v1.AttrValue(list=names))
    return oracle.engine_signature(graph, "both", lambda shape: shape)


@pytest.mark.parametrize(
    ("body", "platforms", "message"),
    [
        (
            "%r = stablehlo.abs %a : !M",
            ["TPU"],
            "no code for a CPU .export it for 'cpu' beside TPU",
        ),
        ("%r = stablehlo.custom_call @lapack_sgetrf(%a) : (!M) -> !M", ["CPU"], "lapack_sgetrf"),
    ],
)
def test_what_is_lacking_is_named(body, platforms, message):
    with pytest.raises(LoadError, match=message):
        load(on_matrices(body), platforms)


@pytest.mark.parametrize(
    ("last", "message"), [("abs", "ops once its calls"), ("call", "recursive")]
)
def test_calls_that_multiply_or_never_end(last, message):
    kind = "(%a: tensor<3x3xf32>) -> tensor<3x3xf32>"
    call = "%{} = func.call @f{}(%{}) : (tensor<3x3xf32>) -> tensor<3x3xf32>\n".format
    bodies = [
        call("x", n + 1, "a") + call("r", n + 1, "x") for n in range(40 if last == "abs" else 1)
    ]
    bodies.append(
        "%r = stablehlo.abs %a : tensor<3x3xf32>\n" if last == "abs" else call("r", 0, "a")
    )
    text = "".join(
        f"func.func private @f{n}{kind} {{ {body} return %r : tensor<3x3xf32> }}\n"
        for n, body in enumerate(bodies)
    )
    main = "func.func @main(%a: tensor<3x3xf32>, %b: tensor<3x3xf32>, %v: tensor<3xf32>)"
    text += f"{main} -> tensor<3x3xf32> {{ {call('r', 0, 'a')} return %r : tensor<3x3xf32> }}"
    with pytest.raises(LoadError, match=message):
        load(serialised(text))


@pytest.mark.parametrize("version", ["0.9.0", "1.13.0"])
def test_damage_fails_the_load_or_a_call_with_a_cause(version, monkeypatch, rounds=150):
    monkeypatch.setattr(limits, "max_tensor_bytes", 1 << 24)
    case = Export(
        lambda a, b, v: assorted(jnp.tile(a * v, 2))[1][:, :3] + b, MATRICES, None, version=version
    )
    (call,) = (
        op for op in exported.traced(case).graph.get_operations() if op.type == "XlaCallModule"
    )
    whole, rng, refused = call.get_attr("module"), np.random.default_rng(0), 0
    assert load(whole)(feeds(MATRICES))
    for attempt in range(rounds):
        damaged = bytearray(whole[: rng.integers(len(whole))] if attempt % 10 == 0 else whole)
        for place in rng.integers(len(damaged), size=rng.integers(1, 4)) if damaged else ():
            damaged[place] = rng.choice([damaged[place] ^ 1 << rng.integers(8), 0, 1, 3, 255])
        try:
            with rehearsal(0.2):
                load(bytes(damaged))(feeds(MATRICES))
        except EngineError as error:
            assert error.code != "INTERNAL"
            refused += 1
    assert refused > rounds / 10


def test_made_up_ids_stay_inside_the_table():
    signature = signature_of(Export(lambda ids: jnp.take(floats(40, 2), ids, 0), (X.astype("i"),)))
    (ids,) = find_recipe(signature).inputs(rows=50).values()
    assert 10 < ids.max() < 40
