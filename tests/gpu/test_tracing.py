"""Programs for sizes that the stand-in could not run in time, and for graphs made by hand."""

from unittest.mock import patch

import numpy as np
import pytest

from engine.backends.cuda.errors import DeviceFull
from engine.backends.cuda.rules import indexing
from engine.backends.cuda.tracing import Tracer
from engine.ir.graph import Graph, Node, make_constant, make_input
from engine.ops.binding import bind
from engine.ops.registry import get_op
from tests.gpu import dry_run
from tests.gpu.launches import libraries, run
from tests.gpu.recordings import read


def one_node(op, arrays, constants, attrs, dtypes):
    tensors = [
        make_constant("", x, x.dtype) if i in constants else make_input("", x.dtype, x.shape)
        for i, x in enumerate(arrays)
    ]
    node = Node(get_op(op), op, tensors, attrs, dtypes)
    inputs = [x for i, x in enumerate(arrays) if i not in constants]
    return Graph([t for t in tensors if t.is_input], [node], node.outputs), inputs


def blank(*shape, dtype="float32"):
    return np.broadcast_to(np.zeros((), dtype), shape)


def convolution(*images):
    nodes = dry_run.graph_of(read("layers")["residual"].load("reference")).nodes
    same = next(node for node in nodes if node.op == "Convolution")
    return one_node(same.op, [blank(*images), blank(3, 3, 64, 8)], {1}, same.attrs, same.dtypes)


@pytest.mark.parametrize("images", [(80, 224, 224, 64), (1, 2048, 2048, 64)])
def test_patches_may_outnumber_32_bits(images):
    with dry_run.planning(lambda problem: False):
        program = dry_run.trace(*convolution(*images), "tf32")
    assert libraries(program.launches)["cublas"] > 100
    assert program.size - program.mirrored <= 64 << 20


def test_a_batch_that_outnumbers_32_bits_asks_to_be_split():
    with dry_run.planning(), pytest.raises(DeviceFull):
        dry_run.trace(*convolution(32, 1024, 1024, 64), "tf32")


def test_a_table_may_outnumber_32_bits():
    arrays = [blank(1 << 27, 32), blank(4, dtype="int32"), np.array(0)]
    graph, inputs = one_node("Gather", arrays, {0, 2}, {"batch_dims": 0}, [arrays[0].dtype])
    (launch,) = dry_run.trace(graph, inputs, "tf32").launches
    assert "(long long)v" in launch.kernel.source


def test_gathers_count_in_64_bits(gpu):
    with patch.object(indexing, "MAX_INDEX", 0):
        launches = run(read("models")["ranker"], "float32")
    assert any("int64_" in x.kernel.source for x in launches if x.library == "kernel")


@pytest.mark.parametrize("length", [None, 1, 3, 5])
def test_a_list_is_cut_or_padded_as_it_is_stacked(gpu, length):
    x = np.float32([[1, 2], [3, 4], [5, 6]])
    graph, inputs = one_node(
        "Restack", [x], (), {"element_shape": (2,), "length": length}, [x.dtype]
    )
    with gpu.stream() as stream:
        (result,) = stream.run(Tracer(graph, "float32").trace(stream, inputs), inputs)
    assert result.tolist() == [*x.tolist(), [0, 0], [0, 0]][: length or 3]


@pytest.mark.parametrize("masked_output", ["zero", "previous"])
def test_masked_steps_are_the_reference_kernels(gpu, masked_output):
    rng = np.random.default_rng(0)
    shapes = (4, 3, 2), (2, 20), (5, 20), (2, 20), (3, 5), (3, 5)
    arrays = [
        *(rng.standard_normal(shape, "float32") for shape in shapes),
        rng.random((4, 3)) > 0.4,
    ]
    attrs = {"cell": "LSTM", "reset_after": False, "masked_output": masked_output}
    attrs["activations"] = "HardSigmoid", "Softsign", "Relu"
    graph, inputs = one_node("Recurrent", arrays, {1, 2, 3}, attrs, [arrays[0].dtype] * 3)
    with gpu.stream() as stream:
        results = stream.run(Tracer(graph, "float32").trace(stream, inputs), inputs)
    for got, wanted in zip(results, bind(graph.nodes[0])(*arrays), strict=True):
        np.testing.assert_allclose(got, wanted, 1e-5, 1e-5)
