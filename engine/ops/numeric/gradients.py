"""Gradients with respect to a model's input, as saliency maps and unpooling need them."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ops.arguments import of_least_rank, of_shape, vector
from engine.ops.core.activations import SELU_ALPHA, SELU_SCALE
from engine.ops.core.padding import read_margins
from engine.ops.core.resize import summed_into
from engine.ops.core.windows import channels_last, in_layout
from engine.ops.operands import check_same_shapes, widen
from engine.ops.registry import op

# `g` is the incoming gradient, `x` the forward op's input and `y` its output.
_FORMULAS: dict[str, Callable[[Array, Array], Array]] = {
    "ReluGrad": lambda g, x: g * (x > 0),
    "Relu6Grad": lambda g, x: g * ((x > 0) & (x < 6)),
    "EluGrad": lambda g, y: np.where(y < 0, g * (y + 1), g),
    "SeluGrad": lambda g, y: g * np.where(y < 0, y + SELU_SCALE * SELU_ALPHA, SELU_SCALE),
    "SoftplusGrad": lambda g, x: g / (np.exp(-x) + 1),
    "SoftsignGrad": lambda g, x: g / np.square(1 + np.abs(x)),
    "SigmoidGrad": lambda y, g: g * y * (1 - y),
    "TanhGrad": lambda y, g: g * (1 - y * y),
    "SqrtGrad": lambda y, g: 0.5 * g / y.conj(),
    "RsqrtGrad": lambda y, g: -0.5 * g * y.conj() ** 3,
    "ReciprocalGrad": lambda y, g: -g * y.conj() ** 2,
    "InvGrad": lambda y, g: -g * y.conj() ** 2,
}


def _register(name: str, formula: Callable[[Array, Array], Array]) -> None:
    @op(name)
    def kernel(first: Array, second: Array) -> Array:
        check_same_shapes(first, second)
        return formula(widen(first), widen(second))


for _name, _formula in _FORMULAS.items():
    _register(_name, _formula)


@op("LeakyReluGrad")
def leaky_relu_gradient(gradients: Array, features: Array, *, alpha: float) -> Array:
    check_same_shapes(gradients, features)
    return np.where(widen(features) > 0, gradients, widen(gradients) * alpha)


@op("BiasAddGrad")
def bias_gradient(gradients: Array, *, data_format: str) -> Array:
    gradients = channels_last(widen(of_least_rank(gradients, 2, "The input")), data_format)
    return gradients.sum(tuple(range(gradients.ndim - 1)))


@op("BroadcastGradientArgs")
def broadcast_axes(first: Array, second: Array) -> list[list[int]]:
    """The axes over which each operand's gradient is summed."""
    shapes = vector(first, "s0"), vector(second, "s1")
    pairs = list(zip_longest(*map(reversed, shapes), fillvalue=1))[::-1]
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise InvalidInput(f"Shapes {shapes[0]} and {shapes[1]} cannot be broadcast together.")
    if shapes[0] == shapes[1]:
        return [[], []]
    return [[axis for axis, pair in enumerate(pairs) if pair[side] == 1] for side in (0, 1)]


@op("MirrorPadGrad")
def mirror_pad_gradient(gradients: Array, paddings: Array, *, mode: str) -> Array:
    edge, result = int(mode == "REFLECT"), widen(gradients)
    for axis, (before, after) in enumerate(read_margins(paddings, gradients.ndim)):
        size = gradients.shape[axis] - before - after
        if max(before, after) > size - edge:
            raise InvalidInput(f"Shape {gradients.shape} is too small for {paddings.tolist()}.")
        sources = np.pad(np.arange(size), (before, after), "reflect" if edge else "symmetric")
        result = summed_into(result, sources, size, axis)
    return result


@op("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def batch_norm_gradient(
    gradients: Array,
    images: Array,
    scale: Array,
    mean: Array,
    variance: Array,
    *_: Array,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> Sequence[Array]:
    """For the images, the scale and the offset. The last two outputs are never used."""
    if images.ndim not in (4, 5):
        raise InvalidInput(f"x must have rank 4 or 5, but has shape {images.shape}.")
    check_same_shapes(gradients, images)
    gradients, images = (widen(channels_last(x, data_format)) for x in (gradients, images))
    for value in (scale, mean, variance):
        of_shape(value, images.shape[-1:], "The scale, the mean and the variance")
    axes, inverse = tuple(range(images.ndim - 1)), 1 / np.sqrt(variance + epsilon)
    normal = (images - mean) * inverse
    by_scale, by_offset = (gradients * normal).sum(axes), gradients.sum(axes)
    if is_training:
        gradients = gradients - (by_offset + normal * by_scale) / np.prod(images.shape[:-1])
    by_images = in_layout(gradients * (scale * inverse), data_format)
    return by_images, by_scale, by_offset, np.zeros(0), np.zeros(0)
