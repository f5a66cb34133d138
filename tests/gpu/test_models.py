"""Whole models against TensorFlow's recorded answers, on a real device or the stand-in."""

import gc
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np
import pytest

from engine import InvalidInput
from engine.backends.cuda import blas, dnn
from engine.backends.cuda.rules import windows
from tests.gpu.recordings import read

MODELS = read("models")


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(
    ("precision", "tolerance"), [("float32", 1e-4), ("tf32", 1e-2), ("float16", 1e-2)]
)
def test_all_arithmetic_runs_on_the_device(gpu, name, precision, tolerance, caplog):
    model = MODELS[name]
    signature = model.load(precision=precision)
    assert [step.backend for step in signature.plan.steps] == ["cuda"]
    # Other rows each time, so that a replay cannot pass on a stale answer. Five are padded to six.
    batches = [slice(start, start + rows) for rows in (1, 5) for start in range(3)]
    for rows in batches:
        model.check(signature(model.rows(rows)), rows, tolerance)
    assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (len(batches), {})
    assert not [record.message for record in caplog.records if record.levelname != "INFO"]


def test_patches_are_unrolled_in_chunks(gpu):
    model = MODELS["cnn"]
    with patch.object(dnn, "frontend", lambda: None), patch.object(windows, "_UNROLLED_BYTES", 1):
        signature = model.load()
        model.check(signature(model.rows(slice(6))), slice(6))
    assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (1, {})


def test_each_length_has_its_own_program(gpu):
    model = MODELS["transformer"]
    signature = model.load()
    for length in (12, 7, 1, 7):  # attention is causal, so a prefix has a prefix of the answer
        prefix = np.s_[:2, :length]
        model.check(signature(model.rows(prefix)), prefix)
    assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (4, {})


def test_models_share_the_streams(gpu):
    signatures = {name: model.load() for name, model in MODELS.items()}

    def call(number):
        name, rows = list(MODELS)[number % 3], slice(number % 7, number % 7 + 1 + number % 2)
        MODELS[name].check(signatures[name](MODELS[name].rows(rows)), rows)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(call, range(60)))
    for signature in signatures.values():
        assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (20, {})


@pytest.mark.parametrize("bad_id", [40, -41, 2**31 - 1])
def test_a_bad_id_fails_alone_in_a_replayed_graph(gpu, bad_id):
    model, rows = MODELS["ranker"], slice(5)
    signature = model.load()
    bad = model.rows(rows) | {"ids": model.inputs["ids"][rows].copy()}
    bad["ids"][3, 1] = bad_id
    for _ in range(3):
        model.check(signature(model.rows(rows)), rows)
        with pytest.raises(InvalidInput, match=r"indices\[3\].*\[0, 40\)"):
            signature(bad)
    assert (signature.placement.gpu_calls, signature.placement.fallbacks) == (3, {})


def test_memory_returns_on_unload(gpu):
    def used():
        gc.collect()
        gpu.settle()
        return gpu.used % blas.WORKSPACE_BYTES  # each stream keeps one for good

    small, large = MODELS["ranker"], MODELS["cnn"]
    assert used() == 0
    kept = small.load()
    alone = used()
    unloaded = large.load()
    kept(small.rows(slice(4)))
    assert used() > alone > 0
    del unloaded
    used()
    small.check(kept(small.rows(slice(4))), slice(4))
    assert used() == alone
    del kept
    assert used() == 0
