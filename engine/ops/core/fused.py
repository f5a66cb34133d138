"""Ops of our own, which rewrites put in place of a pattern."""

import math

import numpy as np

from engine.dtypes import Array
from engine.ops.core.error_function import erfc
from engine.ops.registry import op
from engine.ops.rules.kinds import LAST_AXIS, UNARY

GELU_SLOPE, GELU_CUBIC = math.sqrt(2 / math.pi), 0.044715


@op("Gelu", schema="", like=UNARY)
def gelu(x: Array, *, approximate: bool) -> Array:
    x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
    if approximate:
        return 0.5 * x * (1 + np.tanh(GELU_SLOPE * (x + GELU_CUBIC * x * x * x)))
    return 0.5 * x * erfc(np.asarray(x * -math.sqrt(0.5)))


@op("LayerNorm", schema="", like=LAST_AXIS)
def layer_norm(x: Array, gamma: Array, beta: Array, *, epsilon: float) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    variance = np.square(centred).mean(-1, keepdims=True)
    return centred / np.sqrt(variance + epsilon) * gamma + beta
