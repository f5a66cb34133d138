"""Exports a JAX function as users do, and compares the engine with TensorFlow on it."""

from collections.abc import Callable
from dataclasses import dataclass
from unittest.mock import patch

import jax
import numpy as np
import pytest
import tensorflow as tf
from jax._src.export import _export
from jax.experimental import jax2tf

from tests.support import oracle

VARIANTS = [oracle.VARIANTS[0], oracle.VARIANTS[3], oracle.VARIANTS[5]]


@dataclass(frozen=True)
class Export:
    function: Callable
    inputs: tuple
    shapes: str | list | None = "b, ..."  # one for all inputs, or one each
    batches: bool | None = None  # what the proof must find, if that is tested
    tolerance: float | None = None
    version: str = "1.13.0"  # of StableHLO; TensorFlow 2.21 reads none after 1.13.7
    falls_back: bool = False  # its values are ones that the CPU back end leaves to NumPy
    x64: bool = False
    platforms: tuple = ("cpu",)


def export(name, function, *inputs, **options):
    return pytest.param(Export(function, inputs, **options), id=name)


def traced(case):
    shapes = case.shapes if isinstance(case.shapes, list) else [case.shapes] * len(case.inputs)
    converted = jax2tf.convert(
        case.function,
        polymorphic_shapes=shapes,
        with_gradient=False,
        native_serialization_platforms=case.platforms,
    )

    def build(*tensors):
        return converted(*map(tf.ensure_shape, tensors, (x.shape for x in case.inputs)))

    target = patch.object(
        _export.hlo, "get_version_from_compatibility_requirement", lambda _: case.version
    )
    with jax.enable_x64(case.x64), target:
        found = oracle.trace(oracle.program(build, *case.inputs))
    for op in found.graph.get_operations():  # they only told JAX the fixed sizes
        if op.type == "EnsureShape" and op.inputs[0] in found.feeds:
            op._set_attr("shape", tf.compat.v1.AttrValue(shape=tf.TensorShape(None).as_proto()))
    return found


def feeds(inputs):
    return {f"in{position:03}": np.asarray(array) for position, array in enumerate(inputs)}


def signature_of(case, device="both"):
    """With a batch axis and otherwise fixed sizes, unless the case frees more."""
    is_free = any(mark in str(case.shapes) for mark in (" t", " h"))
    declare = oracle.VARIANTS[3 if is_free else 2 if case.shapes else 1][2]
    return oracle.engine_signature(traced(case), device, declare)


def check(case, variants=VARIANTS):
    graph = traced(case)
    wanted = oracle.tensorflow_answer(graph)
    inputs = feeds(case.inputs)
    if case.batches is not None:
        variants = [VARIANTS[0], oracle.VARIANTS[2], VARIANTS[2]]
    for name, device, declare in variants:
        signature = oracle.engine_signature(graph, device, declare)
        for position, pair in enumerate(zip(signature(inputs).values(), wanted, strict=True)):
            oracle.assert_same(*pair, case.tolerance, f"{name}, output {position}")
        if (
            device == "cpu"
            and all(np.isfinite(x).all() for x in case.inputs)
            and not case.falls_back
        ):
            assert signature.placement.cpu_fallbacks.keys() <= {"empty"}
        if device == "cpu" and case.batches is not None:
            assert (signature.unbatchable_reason is None) == case.batches, (
                signature.unbatchable_reason
            )
        if signature.unbatchable_reason is None:
            oracle.check_rows(signature, inputs, wanted, case.tolerance)
