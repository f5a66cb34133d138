"""Batch normalisation and local response normalisation."""

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, State, rows_of
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.graph import Node
from engine.ops.arguments import of_rank, of_shape
from engine.ops.operands import widen
from engine.ops.registry import op
from engine.ops.rules.kinds import LAST_AXIS
from engine.ops.rules.shapes import same_shape


def _per_channel(images: Array, **vectors: Array) -> list[Array]:
    return [widen(of_shape(value, images.shape[-1:], name)) for name, value in vectors.items()]


def _batch_norm_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    require(not node.attrs["is_training"] and rows_of(states).axis == 0)
    return [states[0]] + [SHARED] * (len(node.outputs) - 1)


@op("BatchNorm", schema="", shape=same_shape, rows=[_batch_norm_rows])
def batch_norm(
    images: Array,
    scale: Array,
    offset: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    axis: int,
    is_training: bool,
) -> tuple[Array, ...]:
    """Also returns the new running mean and variance, then the two that were applied."""
    if images.ndim not in (4, 5):
        raise InvalidInput(f"x must have rank 4 or 5, but has shape {images.shape}.")
    images = widen(np.moveaxis(images, axis, -1))
    scale, offset = _per_channel(images, scale=scale, offset=offset)
    if not is_training or exponential_avg_factor != 1:
        mean, variance = _per_channel(images, mean=mean, variance=variance)
    running = mean, variance
    if is_training:
        axes, count = tuple(range(images.ndim - 1)), np.prod(images.shape[:-1])
        mean = (images.sum(axes, np.float64) / count).astype(images.dtype)
        variance = (np.square(images - mean).sum(axes, np.float64) / count).astype(images.dtype)
        unbiased, share = variance * count / max(count - 1, 1), exponential_avg_factor
        if share == 1:
            running = mean, unbiased
        else:
            running = (
                (1 - share) * running[0] + share * mean,
                (1 - share) * running[1] + share * unbiased,
            )
    result = images - mean
    result *= scale / np.sqrt(variance + epsilon)
    result += offset
    return np.moveaxis(result, -1, axis), *running, mean, variance


@op("BatchNormWithGlobalNormalization")
def global_batch_norm(
    images: Array,
    mean: Array,
    variance: Array,
    beta: Array,
    gamma: Array,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Array:
    images = widen(of_rank(images, 4, "t"))
    mean, variance, beta, gamma = _per_channel(images, m=mean, v=variance, beta=beta, gamma=gamma)
    scale = (gamma if scale_after_normalization else 1) / np.sqrt(variance + variance_epsilon)
    return (images - mean) * scale + beta


@op("LRN", like=LAST_AXIS)
def local_response_norm(
    images: Array, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Array:
    images = widen(of_rank(images, 4, "input"))
    squares = np.square(images)
    sums = squares.copy()
    for distance in range(1, min(depth_radius + 1, images.shape[-1])):
        sums[..., distance:] += squares[..., :-distance]
        sums[..., :-distance] += squares[..., distance:]
    return images * (bias + alpha * sums) ** -beta
