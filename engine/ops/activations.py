"""Activations, biases and losses."""

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ops.array_arguments import in_range
from engine.ops.operands import check_broadcast, check_min_rank, check_rank, widen
from engine.ops.registry import op

SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772


@op("Relu")
def relu(x: Array) -> Array:
    return np.maximum(widen(x), 0)


@op("Relu6")
def relu6(x: Array) -> Array:
    return np.clip(widen(x), 0, 6)


@op("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float) -> Array:
    x = widen(x)
    return np.where(x > 0, x, x * alpha)


@op("Elu")
def elu(x: Array) -> Array:
    x = widen(x)
    return np.where(x < 0, np.expm1(x), x)


@op("Selu")
def selu(x: Array) -> Array:
    x = widen(x)
    return SELU_SCALE * np.where(x < 0, SELU_ALPHA * np.expm1(x), x)


@op("Softplus")
def softplus(x: Array) -> Array:
    x = widen(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@op("Softsign")
def softsign(x: Array) -> Array:
    x = widen(x)
    return x / (1 + np.abs(x))


def _below_maximum(logits: Array) -> Array:
    check_min_rank(logits, 1, "logits")
    logits = widen(logits)
    return logits - logits.max(_last_axis(logits), keepdims=True, initial=-np.inf)


def _last_axis(logits: Array) -> int | None:
    """A tensor with no elements may still have any number of rows."""
    return -1 if logits.size else None


@op("Softmax")
def softmax(logits: Array) -> Array:
    weights = _below_maximum(logits)
    np.exp(weights, out=weights)
    weights /= weights.sum(_last_axis(weights), keepdims=True)
    return weights


@op("LogSoftmax")
def log_softmax(logits: Array) -> Array:
    shifted = _below_maximum(logits)
    return shifted - np.log(np.exp(shifted).sum(_last_axis(shifted), keepdims=True))


@op("SoftmaxCrossEntropyWithLogits")
def softmax_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    check_broadcast(features, labels)
    features, labels = np.broadcast_arrays(features, widen(labels))
    check_rank(features, 2, "The broadcast of logits and labels")
    logs = log_softmax(features)
    return -(labels * logs).sum(-1), np.exp(logs) - labels


@op("SparseSoftmaxCrossEntropyWithLogits")
def sparse_softmax_cross_entropy(features: Array, labels: Array) -> tuple[Array, Array]:
    check_rank(features, 2, "logits")
    rows, classes = features.shape
    if labels.shape != (rows,) or not classes:
        raise InvalidInput(
            f"Logits need a class and a label for each row, but have shape {features.shape}, "
            f"and the labels {labels.shape}."
        )
    in_range(labels, classes, "labels")
    logs = log_softmax(features)
    backprop = np.exp(logs)
    backprop[np.arange(rows), labels] -= 1
    return -logs[np.arange(rows), labels], backprop


@op("L2Loss")
def l2_loss(x: Array) -> Array:
    return np.square(widen(x)).sum() / 2


@op("BiasAdd", "BiasAddV1")
def bias_add(value: Array, bias: Array, *, data_format: str = "NHWC") -> Array:
    check_min_rank(value, 2, "The input")
    axis = 1 if data_format == "NCHW" else value.ndim - 1  # NCHW means axis 1 at every rank
    if bias.shape != (value.shape[axis],):
        raise InvalidInput(
            f"The bias has shape {bias.shape}, but the input has {value.shape[axis]} channels."
        )
    return widen(value) + widen(bias).reshape(bias.shape + (1,) * (value.ndim - 1 - axis))
