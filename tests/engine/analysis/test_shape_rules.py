"""What shape inference states about a tensor holds when the graph runs, for every op's cases."""

import importlib
import pkgutil
import re

import numpy as np
import pytest
import tensorflow as tf

from engine.ir import dims
from tests.engine.ops import cases
from tests.support import oracle

FAMILIES = [module.name for module in pkgutil.iter_modules(cases.__path__)]


def assert_agrees(stated, actual, sizes, where):
    """`sizes` keeps the value that each symbolic size was first seen to have."""
    assert len(stated) == len(actual), where
    for dim, size in zip(stated, actual, strict=True):
        assert (sizes.setdefault(dim, size) if dims.symbols(dim) else dim) == size, where


def check_steps(plan, fed):
    values, sizes = {}, {}

    def record(tensor, value):
        values[tensor] = value
        if tensor.shape is not None and isinstance(value, np.ndarray):
            assert_agrees(tensor.shape, value.shape, sizes, tensor.node)
            if tensor.symbolic_value is not None:
                assert_agrees(
                    tensor.symbolic_value.ravel(), value.ravel().tolist(), sizes, tensor.node
                )

    for step in plan.steps:
        for tensor in step.inputs:
            if tensor not in values:
                record(tensor, tensor.value if tensor.is_constant else fed[tensor.node.name])
        results = step.run(*(values[tensor] for tensor in step.inputs))
        for tensor, value in zip(step.outputs, results, strict=False):
            record(tensor, value)


@pytest.mark.parametrize("family", FAMILIES)
def test_inferred_shapes_are_the_real_ones(family):
    for case in importlib.import_module(f"{cases.__name__}.{family}").CASES:
        if case.fails or re.match("Decode(Jpeg|Png|Jxl) .*WebP|DecodeGif .*JXL", case.id):
            continue  # given these formats, TensorFlow's ops break the rank that they declare
        traced = oracle.trace(case)
        for declare in (lambda shape: shape, lambda shape: [None] * len(shape)):
            signature = oracle.engine_signature(traced, "reference", declare, case.directory)
            with np.errstate(all="ignore"):
                check_steps(
                    signature.plan, dict(zip(signature.inputs, traced.feeds.values(), strict=True))
                )


def test_a_branch_that_would_fail_does_not_stop_the_load():
    def build(x):
        unranked = tf.compat.v1.placeholder_with_default(x, None)
        return tf.cond(x[0] > 5, lambda: unranked[0, 0, 0], lambda: x[0])

    oracle.check(oracle.program(build, oracle.floats(3)))
