"""Every rule against TensorFlow's recorded answers: launched one by one, captured, and replayed."""

from unittest.mock import patch

import pytest

from engine import EngineError
from engine.backends.cuda import dnn
from engine.backends.cuda.fusion import COMPOSITES
from engine.backends.cuda.trace import RULES
from engine.frontends.savedmodel.core_ops import kernel_for
from tests.gpu.recordings import read

RECORDINGS = read("ops")
CONVOLUTIONS = [id for id, recording in RECORDINGS.items() if b"Conv2D" in recording.meta_graph]
# Besides empty tensors, these hold what a kernel hands to the CPU.
REFUSED = {"Cast toward zero", "Equal lenient", "GatherNd ignored", "NotEqual lenient"}
FUSIONS = {"Gelu", "LayerNorm", "Recurrent", "Restack", "SumBags", *COMPOSITES}  # in test_layers.py


def check(recording):
    signature = recording.load()
    placement = signature.placement
    placement.fallbacks.pop("inputs", None)  # made-up values may be refused
    for _ in range(3):
        if recording.outputs is None:
            with pytest.raises(EngineError) as caught:
                signature(recording.inputs)
            assert caught.value.code != "INTERNAL"
        else:
            recording.check(signature(recording.inputs))
    arrays = [*recording.inputs.values(), *(recording.outputs or {}).values()]
    if recording.outputs is None or recording.id in REFUSED or not all(a.size for a in arrays):
        assert placement.fallbacks.keys() <= {"op", "inputs"}
    else:
        assert placement.fallbacks.keys() <= {"op"}
        assert placement.gpu_calls >= 2


@pytest.mark.parametrize("id", RECORDINGS)
def test_op(gpu, id, caplog):
    check(RECORDINGS[id])
    assert "A CUDA graph is not used" not in caplog.text


@pytest.mark.parametrize("id", CONVOLUTIONS)
def test_convolution_without_cudnn(gpu, id):
    with patch.object(dnn, "frontend", lambda: None):
        check(RECORDINGS[id])


def test_every_rule_has_a_recording():
    graphs = [r.bundle().meta_graph.graph_def for r in RECORDINGS.values() if r.outputs]
    found = (kernel_for(node.op) for graph in graphs for node in graph.node)
    assert RULES.keys() - {op.name for op in found if op} == FUSIONS
