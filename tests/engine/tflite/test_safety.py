"""Damaged models and bad requests fail with a cause, and harm no other call."""

import gc
import os
import struct
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import psutil
import pytest
from tensorflow.core.protobuf.meta_graph_pb2 import SignatureDef, TensorInfo

from engine import EngineError, InvalidInput, LoadError, limits
from engine.compile.tflite import loading
from engine.errors import DeadlineExceeded
from engine.frontends.tflite.model import Damaged
from engine.frontends.tflite.reader import read_model
from tests.support import tflite
from tests.support.processes import has_ended
from tests.support.serving import ROOT, eventually
from tests.support.tflite import schema


def workers(parent=None):
    return {each for each in psutil.Process(parent).children() if tflite.is_worker(each)}


def one_op(op, *operands, output="float32", options=None):
    """Each operand is a shape and a dtype."""
    writer = tflite.Writer()
    inputs = [writer.input("abcd"[number], *each) for number, each in enumerate(operands)]
    writer.add(op, inputs, [writer.output("y", [None], output)], options)
    return writer


def edited(change, writer=tflite.doubling):
    made = writer()
    change(made.model, made.model.subgraphs[0])
    return made.finish()


def swapped(_, graph):
    graph.tensors.append(schema.TensorT(shape=[1]))
    graph.operators.insert(0, schema.OperatorT(0, [1, 1], [3]))


def repeated_table():
    """Its list of tensors points 2,000 times at one that has a long name."""
    builder = tflite.flatbuffers.Builder()
    tensor = schema.TensorT(name="n" * 20_000).Pack(builder)

    class Shared:
        def Pack(self, _):
            return tensor

    builder.Finish(
        schema.ModelT(3, [], [schema.SubGraphT([Shared()] * 2000)]).Pack(builder), b"TFL3"
    )
    return bytes(builder.Output())


def aborting():
    """This kernel calls `abort` if its shapes do not fit each other."""
    writer = tflite.Writer()
    shapes = [writer.input("x", [1], "int32"), writer.constant([3], "int32")]
    writer.add("BROADCAST_ARGS", shapes, [writer.output("y", [1], "int32")])
    return writer.finish()


WHOLE = tflite.doubling().finish()
DAMAGED = {
    "does not start as": b"",
    "bytes that it does not have": WHOLE[: len(WHOLE) // 2],
    "zero bytes": WHOLE[:-100] + bytes(100),
    "far more than it holds": repeated_table(),
    "tensor 9": edited(lambda _, graph: setattr(graph.operators[0], "inputs", [0, 9])),
    "buffer 7": edited(lambda _, graph: setattr(graph.tensors[2], "buffer", 7)),
    "needs 400 bytes": edited(lambda _, graph: setattr(graph.tensors[2], "shape", [100])),
    "strings of tensor": edited(lambda _, graph: setattr(graph.tensors[2], "type", 5)),
    "past its end": edited(lambda model, _: vars(model.buffers[1]).update(offset=8, size=1 << 40)),
    "another file": edited(lambda _, graph: setattr(graph.tensors[2], "externalBuffer", 1)),
    "before it is computed": edited(swapped),
    "overwrites 'x'": edited(lambda _, graph: setattr(graph.operators[0], "outputs", [0])),
    "nothing computes": edited(lambda _, graph: graph.operators.clear()),
    "calls itself": edited(
        lambda _, graph: setattr(graph.operators[0].builtinOptions, "bodySubgraphIndex", 0),
        tflite.counting_down,
    ),
    "MUL.* version '99'": edited(lambda model, _: setattr(model.operatorCodes[0], "version", 99)),
    "max_tensor_bytes": edited(lambda _, graph: setattr(graph.tensors[0], "shape", [1 << 30] * 2)),
    "MUL.* failed to prepare": edited(lambda _, graph: setattr(graph.operators[0], "inputs", [0])),
    "crashed its interpreter": aborting(),
}


@pytest.mark.parametrize("cause", DAMAGED)
def test_a_damaged_model(tmp_path, cause):
    with pytest.raises(LoadError, match=f"model.tflite .*{cause}"):
        tflite.load(tmp_path, DAMAGED[cause])


def varied_model():
    writer = tflite.counting_down()
    writer.graph = writer.model.subgraphs[0]
    images, filters = (
        writer.input("images", [None, 4, 4, 1]),
        writer.constant(np.ones((2, 1, 1, 1))),
    )
    maps = writer.tensor("maps", [None, 4, 4, 2])
    options = schema.Conv2DOptionsT(strideW=1, strideH=1)
    writer.add("CONV_2D", [images, filters, writer.constant([0, 1])], [maps], options)
    flat, start = writer.tensor("flat", [None]), writer.input("start", [1], "int32")
    writer.add("RESHAPE", [maps, writer.constant([-1], "int32")], [flat])
    writer.add("SLICE", [flat, start, writer.constant([2], "int32")], [writer.output("cut", [2])])
    stored = SignatureDef(
        inputs={"images": TensorInfo(name="images")}, outputs={"cut": TensorInfo(name="cut")}
    )
    return tflite.with_signatures(writer.finish(), serving_default=stored)


def mutations(content, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        data = bytearray(content)
        for _ in range(rng.integers(1, 4)):
            at = rng.integers(8, len(data) - 4)
            number = rng.choice([0, 1, 2, 7, 200, -1, -2, (1 << 31) - 1])
            if rng.random() < 0.5:
                data[at] = rng.integers(256)
            else:
                struct.pack_into("<i", data, at & ~3, number)
        yield bytes(data)


def test_fuzzed_files_up_to_the_interpreter(tmp_path, monkeypatch):
    """All that runs in the server's own processes: reading, checks, edits and the proof."""
    monkeypatch.setattr(loading, "_try", lambda *_: None)
    loaded = 0
    for content in mutations(varied_model(), 600):
        with suppress(LoadError):
            loaded += bool(tflite.load(tmp_path, content))
    assert 50 < loaded < 550


def test_every_truncation_is_noticed():
    for size in range(len(WHOLE) - 8):  # the rest is the end of a name, and padding
        with pytest.raises(Damaged):
            read_model(WHOLE[:size])


VECTOR, INDICES = ([None], "float32"), ([None], "int32")
SLICE = ("SLICE", VECTOR, INDICES, INDICES)
WIDE_SLICE = ("SLICE", VECTOR, ([1], "int64"), ([1], "int64"))
MATRIX = ([None, None], "float32")
FIVE, SQUARE = [1.0, 2, 3, 4, 5], [[1.0, 2], [3, 4]]
OPTIONS = {
    "STRIDED_SLICE": schema.StridedSliceOptionsT(ellipsisMask=1, shrinkAxisMask=2),
    "REVERSE_SEQUENCE": schema.ReverseSequenceOptionsT(seqDim=1),
}


@pytest.mark.parametrize(
    ("op", "good", "bad", "cause"),
    [
        (("GATHER", VECTOR, INDICES), [FIVE, [4]], [[FIVE, [5]], [FIVE, [-1]]], "GATHER"),
        (("ADD", VECTOR, VECTOR), [FIVE, FIVE], [[FIVE, [1.0, 2]]], "not broadcastable"),
        (
            SLICE,
            [FIVE, [1], [2]],
            [[FIVE, [-4], [2]], [FIVE, [(1 << 31) - 1], [2]]],
            "SLICE at 'y' has a start that is out of range",
        ),
        (WIDE_SLICE, [FIVE, [1], [2]], [[FIVE, [4 - (1 << 32)], [5]]], "out of range"),
        (
            ("SCATTER_ND", ([None, 1], "int32"), VECTOR, ([1], "int32")),
            [[[1]], [1.0], [3]],
            [[[[3]], [1.0], [3]], [[[-1]], [1.0], [3]]],
            "out of bounds",
        ),
        (
            ("STRIDED_SLICE", MATRIX, *[([2], "int32")] * 3),
            [SQUARE, [0, -2], [2, 0], [1, 1]],
            [[SQUARE, [0, index], [2, 0], [1, 1]] for index in (2, -3)],
            "STRIDED_SLICE at 'y' has an index",
        ),
        (
            ("REVERSE_SEQUENCE", MATRIX, INDICES),
            [SQUARE, [0, 2]],
            [[SQUARE, [0, 3]], [SQUARE, [0, -1]]],
            "has a length",
        ),
        (("TRANSPOSE", MATRIX, ([2], "int32")), [SQUARE, [-1, 0]], [[SQUARE, [1, -1]]], "twice"),
        (("ATAN2", VECTOR, VECTOR), [FIVE, FIVE], [[FIVE, [1.0]]], "different sizes"),
        (("MATRIX_SET_DIAG", MATRIX, VECTOR), [SQUARE, [8.0, 9]], [[SQUARE, [8.0]]], "diagonal"),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_a_bad_request(tmp_path, op, good, bad, cause):
    model = tflite.load(tmp_path, content := one_op(*op, options=OPTIONS.get(op[0])).finish())
    for request in bad:
        with pytest.raises(InvalidInput, match=cause):
            tflite.call(model, *request)
    arrays = [np.array(value, dtype) for value, (_, dtype) in zip(good, op[1:], strict=True)]
    np.testing.assert_allclose(tflite.call(model, *good), tflite.interpret(content, *arrays), 1e-6)


def test_an_edit_keeps_weights_that_lie_after_the_tables(tmp_path):
    writer = tflite.Writer()
    operands = [writer.constant(FIVE), writer.input("start", [1], "int32")]
    writer.add("SLICE", [*operands, writer.constant([2], "int32")], [writer.output("y", [2])])
    writer.model.buffers[1] = schema.BufferT(offset=1024, size=20)
    content = writer.finish().ljust(1024, b"\0") + np.float32(FIVE).tobytes()
    assert tflite.call(tflite.load(tmp_path, content), [2])[0].tolist() == [3, 4]


def test_a_detector_leaves_no_boxes_for_the_next_caller(tmp_path):
    writer = tflite.Writer()
    inputs = [writer.input("a", [1, 2, 4]), writer.input("b", [1, 2, 2])]
    inputs.append(writer.constant([[0.5, 0.5, 1, 1], [9, 9, 1, 1]]))
    scales = dict.fromkeys(["y_scale", "x_scale", "h_scale", "w_scale"], 1.0)
    counts = {"max_detections": 2, "max_classes_per_detection": 1, "num_classes": 1}
    options = scales | counts | {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5}
    outputs = [writer.output(name) for name in ("boxes", "classes", "scores", "count")]
    writer.add("TFLite_Detection_PostProcess", inputs, outputs, custom=options)
    model, boxes = tflite.load(tmp_path, writer.finish()), np.zeros((1, 2, 4), np.float32)
    assert model.predict({"a": boxes, "b": [[[0, 1], [0, 0.75]]]})["scores"].tolist() == [[1, 0.75]]
    second = model.predict({"a": boxes, "b": [[[0, 1], [0, 0]]]})
    assert second["scores"].tolist() == [[1, 0]] and not second["boxes"][0, 1].any()


def test_the_limit_on_tensors(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "max_tensor_bytes", 1 << 20)
    outer = tflite.load(tmp_path, one_op("ADD", ([None, 1], "float32"), VECTOR).finish())
    with pytest.raises(InvalidInput, match=r"\[600, 600\] needs 1440000 bytes"):
        tflite.call(outer, np.ones((600, 1), "f"), np.ones(600, "f"))
    writer = tflite.Writer()
    table, ids = writer.constant(np.arange(300_000)), writer.input("x", *INDICES)
    writer.add("GATHER", [table, ids], [writer.output("y", [None])])
    assert tflite.call(tflite.load(tmp_path, writer.finish()), [7])[0] == 7, "weights are exempt"
    filled = tflite.load(tmp_path, one_op("FILL", ([1], "int32"), ([], "float32")).finish())
    for size in (300_000, 1 << 20, (1 << 31) - 1):
        with pytest.raises(EngineError, match="max_tensor_bytes"):
            tflite.call(filled, [size], 1.0)
    assert tflite.call(filled, [2], 1.0)[0].tolist() == [1, 1]


def test_an_endless_loop_ends_at_the_deadline(tmp_path):
    before = workers()
    model = tflite.load(tmp_path, tflite.counting_down().finish())
    (worker,) = workers() - before
    token = limits.deadline.set(time.monotonic())
    with pytest.raises(DeadlineExceeded):
        tflite.call(model, -1.0)
    limits.deadline.reset(token)
    assert has_ended(worker.pid) and tflite.call(model, 3.0) == [0]


def test_a_crash_costs_one_call(tmp_path):
    model = tflite.load(
        tmp_path, one_op("BROADCAST_ARGS", INDICES, INDICES, output="int32").finish()
    )
    with pytest.raises(InvalidInput, match="crashed its interpreter"):
        tflite.call(model, [2], [3])
    assert tflite.call(model, [2], [1])[0].tolist() == [2]


def test_callers_share_a_bounded_pool_that_ends_with_the_model(tmp_path, monkeypatch):
    monkeypatch.setenv("A_SECRET", "1")
    before = workers()
    model = tflite.load(tmp_path, WHOLE, num_tflite_pools=2)
    requests = [np.full(1 + number % 7, number, np.float32) for number in range(300)]
    with ThreadPoolExecutor(6) as threads:
        answers = list(threads.map(model.predict, [{"x": x} for x in requests]))
    assert all(np.array_equal(a["y"], 2 * x) for a, x in zip(answers, requests, strict=True))
    started = workers() - before
    assert 1 <= len(started) <= 2
    for worker in started:
        assert "A_SECRET" not in worker.environ()
        with open(f"/proc/{worker.pid}/status") as status:
            assert "NoNewPrivs:\t1\nSeccomp:\t2" in status.read()
    del model
    gc.collect()
    assert all(has_ended(each.pid) for each in started)


def test_a_busy_worker_ends_with_a_killed_server(tmp_path):
    tflite.store(tmp_path, tflite.counting_down().finish())
    code = f"import engine; m = engine.load({str(tmp_path)!r}); print(); m.predict({{'x': -1.0}})"
    with subprocess.Popen([sys.executable, "-uc", code], cwd=ROOT, stdout=subprocess.PIPE) as host:
        try:
            host.stdout.readline()
            (worker,) = workers(host.pid)
            spent = worker.cpu_times().user
            eventually(lambda: worker.cpu_times().user > spent)
        finally:
            host.kill()
    eventually(lambda: has_ended(worker.pid))


CONFINED = """
import os, socket, sys, threading, sandbox
sandbox.confine()
for attempt in (
    lambda: os.open(sys.argv[1], os.O_RDONLY),
    lambda: os.unlink(sys.argv[1]),
    socket.socket,
    lambda: os.fork() or os._exit(0),
    lambda: os.execv(sys.executable, ["python", "-V"]),
    lambda: os.kill(int(sys.argv[2]), 0),
):
    try:
        attempt()
    except PermissionError:
        os.write(1, b"denied ")
threading.Thread(target=os.write, args=(1, b"threads")).start()
"""


def test_the_sandbox(tmp_path):
    (file := tmp_path / "file").touch()
    command = [sys.executable, "-c", CONFINED, file, str(os.getpid())]
    done = subprocess.run(command, cwd=ROOT / "engine/backends/litert/worker", capture_output=True)
    assert done.stdout == b"denied " * 6 + b"threads"
