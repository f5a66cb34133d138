"""Fused layers against TensorFlow's recorded answers, and which library ran each.

These hold on a real device too. What a library may refuse there is in test_refused_plans.py.
"""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from engine import InvalidInput
from engine.backends.cuda import dnn_graphs
from engine.backends.cuda.rules import windows
from tests.gpu.launches import TOLERANCES, libraries, run
from tests.gpu.recordings import read

LAYERS = read("layers")


@pytest.mark.parametrize("precision", TOLERANCES)
def test_cudnn_takes_convolutions_with_their_epilogues(gpu, precision):
    launches = run(LAYERS["residual"], precision)
    problems = [launch.plan.problem for launch in launches if launch.library == "cudnn"]
    assert len(problems) == 6
    assert [(bool(p.bias), bool(p.addend), p.activation) for p in problems[:2]] == [
        (True, False, "Relu"),
        (True, True, "Relu"),
    ]
    assert problems[1].result.storage.name == (precision if "16" in precision else "float32")


@pytest.mark.parametrize("precision", ["float32", "tf32", "float16"])
def test_cudnn_clips_at_six(gpu, precision):
    """Neither the recorded inputs nor the made-up ones of the check at load get that far."""
    residual = LAYERS["residual"]
    inputs = {alias: 10 * array for alias, array in residual.inputs.items()}
    run(replace(residual, inputs=inputs, outputs=residual.load("reference")(inputs)), precision)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_cudnn_takes_three_dimensions(gpu, precision):
    assert libraries(run(LAYERS["volume"], precision)).keys() <= {"cudnn", "kernel"}


@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
def test_attention_is_one_plan_after_one_product(gpu, precision):
    launches = run(LAYERS["attention"], precision)
    assert [launch.library for launch in launches[1:4]] == ["cublasLt", "cudnn", "cublasLt"]
    plans = [launch.plan for launch in launches if launch.library == "cudnn"]
    assert [type(plan.problem) for plan in plans] == [dnn_graphs.Attention] * 3
    assert launches[1].operands.result.shape[1] == 3 * 16


def test_attention_in_float32_copies_no_heads(gpu):
    launches = run(LAYERS["attention"], "float32")
    products = [launch for launch in launches if launch.library == "cublas"]
    assert len(products) == 6 and all(product.table for product in products)
    projections = launches[0].operands.result.buffer
    assert products[0].left.buffer is products[0].right.buffer is projections
    assert products[1].right.buffer is projections


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_recurrent_layers(gpu, precision):
    assert libraries(run(LAYERS["recurrent"], precision))["cublas"] == 5 + 6 * 5


def test_embedding_bags_share_a_program_whatever_their_lengths(gpu):
    bags = LAYERS["bags"]
    signature, reference = bags.load(), bags.load("reference")
    ops = [(step.backend, node.op) for step in signature.plan.steps for node in step.nodes]
    assert ops.count(("cuda", "SumBags")) == 3
    for _ in range(3):
        bags.check(signature(bags.inputs))
    assert signature.placement.gpu_calls and "mismatch" not in signature.placement.fallbacks
    for kept in (np.s_[::-1], np.s_[3:], np.s_[:0]):
        fewer = bags.inputs | {alias: bags.inputs[alias][kept] for alias in ("ids", "indices")}
        np.testing.assert_allclose(signature(fewer)["output"], reference(fewer)["output"], 0, 1e-5)
    with pytest.raises(InvalidInput, match="30"):
        signature(bags.inputs | {"ids": np.full_like(bags.inputs["ids"], 30)})


@pytest.mark.parametrize("limit", [1, 3000, 40_000], ids=["a line", "lines", "images"])
def test_patches_are_unrolled_a_part_at_a_time(gpu, limit):
    with patch.multiple(windows, _by_cudnn=lambda *_: None, _UNROLLED_BYTES=limit):
        assert libraries(run(LAYERS["residual"], "float32"))["cublas"] > 6
