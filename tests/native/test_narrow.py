"""Layers in int8 and bfloat16: each set of instructions against the reference arithmetic.

Those that this processor has run on it. All also run on the plain loops in stand_ins/.
"""

import ctypes
import os
import platform
import shutil
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pytest
import tensorflow as tf

from engine.backends.cpu import backend, narrow, narrow_lowering
from engine.backends.cpu.native import narrowed
from engine.backends.host.rules import kernel_for
from engine.ir import dims
from engine.ir.graph import Graph, make_input
from engine.ir.narrowing import Narrowing, quantised_weights, rounded_to_bfloat16
from engine.ir.weights import WeightStore
from engine.ops.binding import bind
from engine.ops.core.windows import Sliding
from engine.rewrite.builder import Builder, Environment
from engine.runtime.placement import Placement
from native.binding import open_build, open_library
from tests.native.test_kernels import watching, weights
from tests.support.oracle import floats

FLOAT32 = np.dtype(np.float32)
STAND_INS = Path(__file__).parent / "stand_ins"
KERNELS = Path(__file__).parents[2] / "native/kernels"
INSTRUCTIONS = {
    "avx2": ["BYTE_PAIRS", "VNNI"],
    "avx512": ["BYTE_PAIRS", "VNNI", "AMX_INT8", "BF16", "AMX_BF16"],
}
TARGETS = [
    *((where, build, name) for build, names in INSTRUCTIONS.items() for name in names
      for where in ("processor", "stand-ins")),
    ("onnxruntime", "", "INT8"),
    ("onnxruntime", "", "BF16"),
]  # fmt: skip


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Gives the path of a build for them."""

    @cache
    def built(build):
        if platform.machine() != "x86_64" or not open_build("avx2"):
            pytest.skip("The stand-ins need AVX2")
        path = tmp_path_factory.mktemp(build) / "kernels.so"
        names = "narrow_* host dense window convolution product activations"
        files = [file for name in names.split() for file in KERNELS.glob(f"{name}.c")]
        flags = ["-O0", "-mavx2", "-mfma", "-fPIC", "-shared", "-w", "-Wno-psabi"]
        flags += ["-DWIDE_STAND_INS"] * (build == "avx512")
        if "libasan" in os.environ.get("LD_PRELOAD", ""):  # as in .ci/check-sanitizers
            flags += ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
        flags += [f"-I{STAND_INS}", f"-I{KERNELS}", "-include", "instructions.h"]
        subprocess.run(["gcc", *flags, *files, "-lm", "-o", path], check=True)
        return path

    return built


class Target:
    def __init__(self, library, instructions):
        self.library, self.instructions = library, instructions
        self.kind = "bfloat16" if "BF16" in instructions else "int8"

    @contextmanager
    def chosen(self):
        with (
            patch.object(backend, "best_library", lambda: self.library),
            patch.object(narrowed, "best_instructions", lambda *_: self.instructions),
        ):
            yield

    def runner(self, graph, threads):
        def fallback(*inputs):
            pytest.fail("It fell back to the reference kernels")

        with self.chosen(), watching() as ops:
            cpu = backend.CpuBackend(threads, Placement(), WeightStore())
            assert all(map(cpu.claims, graph.nodes))
            run = cpu.compile(graph, fallback)
        if self.library:  # with its bias, sum and activation
            assert ops in (["NarrowDense"], ["NarrowConvolution"])
        else:
            assert ("MatMulInteger" in ops) == (self.kind == "int8")
        return run

    def check(self, graph, *calls, threads=1):
        run = self.runner(graph, threads)
        for inputs in calls:
            (got,), want = run(*inputs), reference(graph, *inputs)
            assert got.shape == want.shape
            np.testing.assert_allclose(got, want, rtol=2e-5, atol=2e-5)
        return run


@pytest.fixture(params=TARGETS, ids=" ".join)
def target(request, stand_ins):
    where, build, instructions = request.param
    if where == "onnxruntime":
        return Target(None, instructions)
    if where == "stand-ins":
        library = open_library(build, str(stand_ins(build)))
        assert library.can_use(instructions)
    elif not ((library := open_build(build)) and library.can_use(instructions)):
        pytest.skip("This processor lacks them")
    return Target(library, instructions)


def layer(shape, kernel, narrowing, activation=None, has_addend=False, **attrs):
    """A size of None is free."""
    builder = Builder(Environment(None))
    inputs = [make_input("x", FLOAT32, dims.from_declared(shape))]
    if "sliding" in attrs:
        op, attrs = "Convolution", {"depthwise": False, **attrs}
    else:
        op, attrs = (
            "Dot",
            {"transposes": (False, False), "broadcasts": True, "dtype": FLOAT32} | attrs,
        )
    operands = inputs[0], builder.constant(kernel)
    (y,) = builder.add(op, operands, attrs | {"narrowing": narrowing}, [FLOAT32])
    if activation:
        y = builder.call("Add", y, builder.constant(floats(y.shape[-1])))
    if has_addend:
        inputs.append(make_input("addend", FLOAT32, y.shape))
        y = builder.call("Add", y, inputs[1])
    y = builder.call(activation, y) if activation else y
    return Graph(inputs, builder.nodes, [y])


def reference(graph, *inputs):
    values = dict(zip(graph.inputs, inputs, strict=True))
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            (values[node.outputs[0]],) = bind(node)(*(values.get(t, t.value) for t in node.inputs))
    return values[graph.outputs[0]]


def varied(*shape):
    """Each row has a range of its own."""
    spread = floats(shape[0], *[1] * (len(shape) - 1), low=0.01, high=1)
    return (floats(*shape) + floats(*spread.shape, seed=1)) * spread


def window(strides=(1, 1), dilations=(1, 1), pads=None):
    return Sliding(True, strides, dilations, pads)


def calibrated(kind, kernel, is_fixed=False):
    if kind == "bfloat16":
        return Narrowing(kind)
    if is_fixed:  # a range that clamps, and weights that would saturate
        steps = np.abs(kernel).reshape(-1, kernel.shape[-1]).max(0) / 127
        return Narrowing(kind, input_grid=(0.01, 100), weight_steps=steps)
    return Narrowing(kind, smoothing=floats(kernel.shape[-2], low=0.5, high=2))


@pytest.mark.parametrize(("kind", "limit"), [("int8", 0.012), ("bfloat16", 0.004)])
def test_the_reference_is_near_tensorflow(kind, limit):
    matrix, kernel, x = weights(24, 40), weights(3, 3, 24, 40), varied(3, 6, 7, 24)
    for graph, want in [
        (layer(x.shape, matrix, calibrated(kind, matrix)), tf.matmul(x, matrix)),
        (
            layer(x.shape, kernel, Narrowing(kind), sliding=window()),
            tf.nn.conv2d(x, kernel, 1, "SAME"),
        ),
    ]:
        error = np.linalg.norm(reference(graph, x) - want) / np.linalg.norm(want)
        assert limit / 10 < error < limit


def test_the_reference_on_a_fixed_grid_is_tensorflows_fake_quantisation():
    x, matrix = floats(5, 30), floats(30, 7, low=-1.27, high=1.27)
    fake = tf.quantization.fake_quant_with_min_max_args
    want = fake(x, -1, 1.55) @ fake(matrix, -1.27, 1.27, narrow_range=True)
    narrowing = Narrowing("int8", input_grid=(0.01, 100), weight_steps=np.float32([0.01]))
    np.testing.assert_allclose(reference(layer(x.shape, matrix, narrowing), x), want, atol=1e-5)


def test_rounding_to_bfloat16_is_tensorflows():
    ties = np.uint32([0x3F808000, 0x3F818000, 0x7F7FFFFF, 0x7FFFFFFF, 0xFFFFFFFF, 0xFF800000])
    x = np.concatenate([floats(100), ties.view(np.float32)])
    want = tf.cast(tf.cast(x, tf.bfloat16), tf.float32)
    np.testing.assert_array_equal(rounded_to_bfloat16(x), want)


def test_chosen_steps_leave_no_pair_that_saturates():
    for matrix in (floats(2, 5000, low=0, high=1), floats(3, 3, 5, 500), np.ones((8, 2), FLOAT32)):
        assert not narrow.may_saturate(quantised_weights(matrix, Narrowing("int8"))[0])
    assert narrow.may_saturate(np.int8([[-64], [-65]]))


def test_dense_layers(target):
    for depth, columns, activation, is_fixed in [
        (1, 1, "Relu", False),
        (7, 33, "Tanh", False),
        (67, 100, "Relu6", True),
        (32, 64, "Sigmoid", False),
    ]:
        matrix = weights(depth, columns)
        narrowing = calibrated(target.kind, matrix, is_fixed)
        graph = layer((None, depth), matrix, narrowing, activation, has_addend=True)
        calls = [(varied(rows, depth), floats(rows, columns)) for rows in (1, 2, 3, 10, 11, 71)]
        target.check(graph, *calls)
    flipped = layer(
        (None, None, 9), weights(20, 9), Narrowing(target.kind), transposes=(False, True)
    )
    target.check(flipped, [varied(2, 3, 9)])


def test_convolutions(target):
    for size, sliding, is_fixed in [
        ((3, 3, 17, 20), window(), False),
        ((7, 7, 3, 16), window((2, 2)), False),
        ((1, 1, 20, 70), window(), True),
        ((1, 1, 8, 5), window((3, 2)), False),
        ((2, 3, 5, 9), window((1, 2), (2, 3), ((0, 4), (3, 1))), True),
    ]:
        kernel = weights(*size)
        narrowing = (
            calibrated(target.kind, kernel, is_fixed) if size[0] < 7 else Narrowing(target.kind)
        )
        declared = (None, None, None, size[2])
        graph = layer(declared, kernel, narrowing, "Relu", sliding=sliding)
        target.check(graph, [varied(3, 5, 8, size[2])], [varied(1, 4, 3, size[2])])


def test_unusual_values_stay_in_their_rows(target):
    x, matrix, kernel = floats(9, 21), weights(21, 18), weights(3, 3, 7, 18)
    x[0], x[1], x[2], x[3] = 0, x[1] * 1e-42, np.abs(x[2]) + 1, -np.abs(x[3])
    x[4, 20], x[5, 0], x[6, 9], x[7, 3] = np.nan, -np.nan, np.inf, -np.inf
    for is_fixed in (False, True):
        dense = layer((None, 21), matrix, calibrated(target.kind, matrix, is_fixed), "Relu")
        (result,) = target.check(dense, [x])(x)
        assert np.isnan(result[4:6]).all()
        assert np.isfinite(result[[0, 1, 2, 3, 8]]).all()
    images = layer((None, 1, 3, 7), kernel, Narrowing(target.kind), sliding=window())
    target.check(images, [x.reshape(9, 1, 3, 7)])
    vast = np.float32([[3e38, -3e38, 1]])
    target.check(layer((None, 3), weights(3, 4) * 1e-30, Narrowing(target.kind)), [vast])


def test_the_longest_sum_does_not_overflow(target):
    if target.kind != "int8":
        pytest.skip("Only integers have a limit")
    matrix, x = (
        np.full((narrow.MAX_DEPTH, 1), -128, FLOAT32),
        np.ones((2, narrow.MAX_DEPTH), FLOAT32),
    )
    x[1] = -1
    graph = layer((None, len(matrix)), matrix, Narrowing(target.kind, weight_steps=np.float32([1])))
    np.testing.assert_allclose(target.runner(graph, 1)(x)[0], x @ matrix, 1e-6)


def test_a_row_depends_on_neither_its_batch_nor_the_threads(target):
    kernel, x = weights(1, 1, 128, 24), varied(2, 20, 20, 128)
    graph = layer((None, *x.shape[1:]), kernel, Narrowing(target.kind), "Tanh", sliding=window())
    (together,), (alone,) = target.check(graph, [x], threads=3)(x), target.runner(graph, 1)(x[1:])
    is_exact = target.library or target.kind == "int8"  # ONNX Runtime orders float sums as it likes
    np.testing.assert_allclose(together[1:], alone, rtol=0, atol=0 if is_exact else 1e-6)


@pytest.mark.parametrize(
    ("size", "with_ours", "without"),
    [
        pytest.param((256, 256), True, True, id="a wide dense layer"),
        pytest.param((64, 128), True, False, id="a small one"),
        pytest.param((4096, 2), False, False, id="a head of two classes"),
        pytest.param((7, 7, 3, 64), True, False, id="a stem"),
        pytest.param((9, 9, 1, 64), False, False, id="a gray stem"),
        pytest.param((1, 1, 32, 192), False, False, id="an inverted bottleneck's expansion"),
    ],
)
def test_which_layers_gain(size, with_ours, without):
    attrs = {"sliding": window()} if len(size) == 4 else {}
    (node,) = layer((*[None] * (len(size) - 1), size[-2]), weights(*size), None, **attrs).nodes
    for library, expected in ((object(), with_ours), (None, without)):
        with patch.object(narrow, "best_library", return_value=library):
            assert narrow.gains(node, "int8") == expected


def test_threads_share_the_columns_of_a_few_rows(target):
    graph = layer((None, 256), weights(256, 520), Narrowing(target.kind), "Relu")
    target.check(graph, [varied(17, 256)], threads=2)


def test_weights_are_narrowed_once(target, monkeypatch):
    spies = []
    for module, name in [
        (narrowed, "quantised_weights"),
        (narrowed, "bfloat16_bits"),
        (narrow_lowering, "quantised_weights"),
        (narrow_lowering, "rounded_to_bfloat16"),
    ]:
        spies.append(Mock(wraps=getattr(module, name)))
        monkeypatch.setattr(module, name, spies[-1])
    target.runner(layer((None, 8), weights(8, 4), Narrowing(target.kind)), threads=1)
    assert sum(spy.call_count for spy in spies) == 1


def test_the_host_back_end_declines_a_narrowed_product():
    for narrowing in (None, Narrowing("int8")):
        (node,) = layer((None, 4), weights(4, 4), narrowing).nodes
        assert bool(kernel_for(node, None)) == (narrowing is None)


def test_a_longer_sum_is_left_to_the_reference_kernels():
    depth = narrow.MAX_DEPTH + 1
    (node,) = layer((None, depth), np.ones((depth, 16), FLOAT32), Narrowing("int8")).nodes
    assert not narrow.gains(node, "int8")
    assert not backend.CpuBackend(1, Placement(), WeightStore()).claims(node)


@pytest.mark.parametrize(
    ("faults", "int8", "bfloat16"),
    [
        pytest.param(b"", "AMX", "AMX", id="the fastest is chosen"),
        pytest.param(b"permission", "AVX-512 VNNI", "AVX-512 BF16", id="Linux refuses AMX"),
    ],
)
def test_the_choice_of_instructions(stand_ins, tmp_path, faults, int8, bfloat16):
    library = faulty(stand_ins, tmp_path, "avx512", faults)
    with patch.object(narrow, "best_library", lambda: library):
        assert list(map(narrow.instructions_for, ("int8", "bfloat16"))) == [int8, bfloat16]


def test_instructions_that_fail_their_trial_are_not_used(stand_ins, tmp_path, caplog):
    library = faulty(stand_ins, tmp_path, "avx2", b"vpdpbusd")
    with patch.object(narrow, "best_library", lambda: library):
        assert list(map(narrow.instructions_for, ("int8", "bfloat16"))) == ["AVX2", None]
    assert "VNNI kernel gave wrong sums" in caplog.text


def faulty(stand_ins, tmp_path, build, fault):
    """A copy, which has tried nothing yet."""
    path = str(shutil.copy(stand_ins(build), tmp_path))
    (ctypes.c_char * 16).in_dll(ctypes.CDLL(path), "stand_in_fault").value = fault
    return open_library(build, path)


def test_every_instruction_that_linux_lists_passes_its_trial(native_build):
    flags = Path("/proc/cpuinfo").read_text().split()
    needs = {"BYTE_PAIRS": "avx2", "WIDENED_BYTES": "avx2", "VNNI": "avx_vnni"}
    if native_build == "avx512":
        needs = dict.fromkeys(needs, "avx512bw") | {"VNNI": "avx512_vnni", "BF16": "avx512_bf16"}
    for instructions, flag in needs.items():
        assert open_build(native_build).can_use(instructions) or flag not in flags
