"""Comparing with TensorFlow while looking at how the engine planned the work."""

from tests.support import oracle


def dynamic_batch(shape):
    return (None, *shape[1:]) if shape else ()


def planned(traced, declare=dynamic_batch, device="cpu"):
    return oracle.engine_signature(traced, device, declare)


def ops_of(signature):
    return [node.op for step in signature.plan.steps for node in step.nodes]


def call(signature, arrays):
    return list(signature({f"in{i:03}": array for i, array in enumerate(arrays)}).values())


def assert_agrees(signature, traced, arrays):
    """On other inputs than those that the graph was traced with."""
    traced.feeds = dict(zip(traced.feeds, arrays, strict=True))
    for got, want in zip(call(signature, arrays), oracle.tensorflow_answer(traced), strict=True):
        oracle.assert_same(got, want)
