"""Inputs for the numeric ops' cases, in every dtype that TensorFlow's CPU kernels take."""

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

from engine import dtypes
from tests.support.oracle import floats, ints, program

REAL = ["float16", "bfloat16", "float32", "float64"]
INTEGER = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMERIC = [*REAL, *INTEGER, "complex64", "complex128", "bool"]


def kernel_dtypes(op, attribute="T"):
    def names(constraint):
        return {tf.as_dtype(number).name for number in constraint.allowed_values.list.type}

    found = set()
    for kernel in kernels.get_registered_kernels_for_op(op).kernel:
        if kernel.device_type == "CPU" and not kernel.label:
            found = found.union(*(names(c) for c in kernel.constraint if c.name == attribute))
    allowed = next(names(attr) for attr in op_def_registry.get(op).attr if attr.name == attribute)
    taken = [name for name in NUMERIC if name in found and name in (allowed or NUMERIC)]
    assert taken, f"{op} has no CPU kernel"
    return taken


def values(*shape, dtype, low=-4, high=4, seed=0):
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        parts = floats(2, *shape, dtype="float64", low=low, high=high, seed=seed)
        return np.asarray(parts[0] + 1j * parts[1], dtype)
    if dtypes.is_float(dtype):
        return np.asarray(floats(*shape, dtype=dtype, low=low, high=high, seed=seed))
    if dtype.kind == "b":
        return ints(*shape, dtype=dtype, low=0, high=2, seed=seed)
    low = max(low, 0) if dtype.kind == "u" else low
    return ints(*shape, dtype=dtype, low=np.ceil(low), high=high + 1, seed=seed)


def in_every_dtype(op, inputs, /, *, id="", only=NUMERIC, attribute="T", check=None, **fixed):
    """One case that runs `op` on `inputs(dtype)`, a tuple of its first inputs, for each dtype."""
    names = [arg.name for arg in op_def_registry.get(op).input_arg]
    groups = [list(inputs(dtype)) for dtype in kernel_dtypes(op, attribute) if dtype in only]

    def build(*tensors):
        run = getattr(tf.raw_ops, op)
        return [run(**dict(zip(names, group, strict=False)), **fixed) for group in tensors]

    return program(build, *groups, ops=[op], id=id, **(check or {}))
