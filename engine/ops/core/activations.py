"""Activations, biases and losses."""

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.facts import axis_index, rank
from engine.ir.graph import Node
from engine.ops.arguments import in_range
from engine.ops.operands import check_broadcast, check_min_rank, check_rank, widen
from engine.ops.registry import op
from engine.ops.rules.kinds import LAST_AXIS, UNARY
from engine.ops.rules.padding import step_by_step_rows
from engine.ops.rules.shapes import same_shape

SELU_SCALE = 1.0507009873554805
SELU_ALPHA = 1.6732632423543772


@op("Relu", like=UNARY)
def relu(x: Array) -> Array:
    return np.maximum(widen(x), 0)


@op("Relu6", like=UNARY)
def relu6(x: Array) -> Array:
    return np.clip(widen(x), 0, 6)


@op("LeakyRelu", like=UNARY)
def leaky_relu(x: Array, *, alpha: float) -> Array:
    x = widen(x)
    return np.where(x > 0, x, x * alpha)


@op("Elu", like=UNARY)
def elu(x: Array) -> Array:
    x = widen(x)
    return np.where(x < 0, np.expm1(x), x)


@op("Selu", like=UNARY)
def selu(x: Array) -> Array:
    x = widen(x)
    return SELU_SCALE * np.where(x < 0, SELU_ALPHA * np.expm1(x), x)


@op("Softplus", like=UNARY)
def softplus(x: Array) -> Array:
    x = widen(x)
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


@op("Softsign", like=UNARY)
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


@op("Softmax", like=LAST_AXIS)
def softmax(logits: Array) -> Array:
    weights = _below_maximum(logits)
    np.exp(weights, out=weights)
    weights /= weights.sum(_last_axis(weights), keepdims=True)
    return weights


@op("LogSoftmax", like=LAST_AXIS)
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


def _bias_add_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    channels = axis_index(node.attrs["axis"], rank(node.inputs[0]))
    require(rows_of(states).axis != channels)
    return states[0]


@op("BiasAdd", schema="", shape=same_shape, rows=[step_by_step_rows, _bias_add_rows])
def bias_add(value: Array, bias: Array, *, axis: int) -> Array:
    check_min_rank(value, 2, "The input")
    axis %= value.ndim
    if bias.shape != (value.shape[axis],):
        raise InvalidInput(
            f"The bias has shape {bias.shape}, but the input has {value.shape[axis]} channels."
        )
    return widen(value) + widen(bias).reshape(bias.shape + (1,) * (value.ndim - 1 - axis))
