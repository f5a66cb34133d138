"""One trace serves other sizes: it gives their own answers, before anything has checked them."""

import zlib
from unittest.mock import patch

import numpy as np
import pytest

from engine import EngineError
from engine.backends.cuda import batches
from engine.backends.cuda.tracing import Tracer
from tests.gpu.launches import TOLERANCES, preparer_held
from tests.gpu.recordings import read

OPS = {id: x for id, x in read("ops").items() if x.outputs and x.inputs}
MODELS = read("models") | read("layers")


def served(recording):
    signature = recording.load()
    signature(recording.inputs)
    with patch.object(batches, "USUAL_ROWS", ()):
        signature.placement.start_serving()
    return signature


def assert_answers_alike(signature, reference, inputs, tolerance):
    """The reference kernels are held to TensorFlow's answers elsewhere."""
    try:
        wanted = reference(inputs)
    except EngineError as error:
        with pytest.raises(type(error)):
            signature(inputs)
        return
    for alias, got in signature(inputs).items():
        assert (got.dtype, got.shape) == (wanted[alias].dtype, wanted[alias].shape)
        if got.dtype.kind == "f":
            limit = max(tolerance, 2e-2 * (got.dtype == np.float16))
            np.testing.assert_allclose(got.astype(float), wanted[alias].astype(float), limit, limit)
        else:
            assert got.tolist() == wanted[alias].tolist()


def resized(inputs, rng):
    """Sizes that were equal mostly stay so, since ops demand that."""
    old = sorted({size for x in inputs.values() for size in x.shape if size > 1})
    new = {size: int(rng.integers(1, size + 7)) for size in old if rng.random() < 0.5}

    def size_for(size):
        return size + 1 if rng.random() < 0.02 else new.get(size, size)

    return {
        alias: x[np.ix_(*(np.arange(size_for(n)) % n for n in x.shape))] if x.size > 1 else x
        for alias, x in inputs.items()
    }


@pytest.mark.parametrize("id", OPS)
def test_op(gpu, id):
    recording, rng = OPS[id].of_any_size(), np.random.default_rng(zlib.crc32(id.encode()))
    signature, reference = served(recording), recording.load("reference")
    tolerance = max(1e-4, *recording.tolerances.values())
    with preparer_held():
        for _ in range(6):
            assert_answers_alike(signature, reference, resized(recording.inputs, rng), tolerance)
        assert signature.placement.fallbacks.keys() <= {"op", "inputs", "preparing"}


@pytest.mark.parametrize("precision", ["float32", "float16"])
@pytest.mark.parametrize("name", ["transformer", "recurrent"])
def test_text_of_any_length_needs_no_trace_and_no_cpu(gpu, name, precision):
    signature, reference = MODELS[name].load(precision=precision), MODELS[name].load("reference")
    placement, rng = signature.placement, np.random.default_rng(0)
    with patch.object(batches, "USUAL_ROWS", ()):
        placement.start_serving()
    shapes = [(1, 7), (1, 2), (2, 3), (3, 16), (5, 5), (8, 8), (2, 33), (12, 9), (1, 40)]
    with preparer_held(), patch.object(Tracer, "trace", side_effect=AssertionError):
        for shape in shapes:
            inputs = {"tokens": rng.integers(0, 4, shape, "int32")}
            assert_answers_alike(signature, reference, inputs, TOLERANCES[precision])
        assert (placement.gpu_calls, placement.fallbacks) == (len(shapes), {})


@pytest.mark.parametrize("id", ["ResizeBilinear centres", "ResizeNearestNeighbor plain", "borders"])
def test_images_of_any_size_need_no_trace(gpu, id):
    recording = OPS[id].of_any_size()
    signature, reference = served(recording), recording.load("reference")
    with preparer_held(), patch.object(Tracer, "trace", side_effect=AssertionError):
        for rows, columns in [(14, 19), (23, 15)]:
            inputs = {
                alias: np.resize(x, (3, rows, columns, x.shape[3]))
                for alias, x in recording.inputs.items()
            }
            assert_answers_alike(signature, reference, inputs, 1e-4)
        assert not signature.placement.fallbacks
