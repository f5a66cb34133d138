import gc
import weakref

import numpy as np
import pytest

from engine.backends.cpu.onnx_graph import OnnxGraph, OnnxNode, Value, serialise
from engine.backends.cpu.runtime import create_session

FLOAT32 = np.dtype(np.float32)


@pytest.mark.parametrize("lends_another", [False, True])
@pytest.mark.parametrize(("op", "wanted"), [("Add", 2), ("MatMul", 32)])
def test_a_session_reads_no_weight_that_was_freed(op, wanted, lends_another):
    memory = bytearray(np.ones(32 * 32, FLOAT32))
    weight = Value(FLOAT32, np.ndarray((1, 32, 32), FLOAT32, memory))
    x, y, z = Value(FLOAT32), Value(FLOAT32), Value(FLOAT32)
    other = Value(FLOAT32, np.ones((32, 32), FLOAT32))
    nodes = [OnnxNode(op, [x, weight], [y], {}), OnnxNode("Mul", [y, other], [z], {})]
    model, weights = serialise(OnnxGraph([(x, (32, 32))], nodes, [z]))
    lent = [name for name in weights if lends_another and weights[name] is other.constant]
    session = create_session(model, weights, 1, None, lent)

    weakref.finalize(weight.constant, memory.__setitem__, slice(None), bytes(len(memory)))
    weight.constant = None
    weights.clear()
    gc.collect()

    (result,) = session.run(None, {"in0": other.constant})
    assert (result == wanted).all()
