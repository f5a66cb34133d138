"""Fourier transforms over the last one to three axes."""

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ir.dims import Shape
from engine.ir.facts import integers, shape
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.operands import check_min_rank
from engine.ops.registry import Rules, op
from engine.ops.rules.rows import inner_axes


def _lengths(x: Array, fft_length: Array, rank: int) -> list[int]:
    check_min_rank(x, rank, "The input")
    if fft_length.shape != (rank,) or fft_length.min() < 0:
        raise InvalidInput(f"fft_length must be {rank} sizes, but is {fft_length.tolist()}.")
    return fft_length.tolist()


def _halved(lengths: list[int]) -> list[int]:
    return [*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1]


def _output_shape(x: Array, needed: list[int], produced: list[int]) -> tuple[int, ...]:
    rank = len(needed)
    if any(0 < size < least for size, least in zip(x.shape[-rank:], needed, strict=True)):
        raise InvalidInput(f"The last axes of shape {x.shape} must have at least sizes {needed}.")
    return check_allocation((*x.shape[:-rank], *produced), x.dtype)


def _transform_shape(node: Node) -> Shape:
    source = shape(node.inputs[0])
    if "RFFT" not in node.op:
        return source
    *lengths, last = integers(node.inputs[1])
    halved = last and last // 2 + 1
    return (*source[: -len(lengths) - 1], *lengths, halved if node.op[0] == "R" else last)


def _register(suffix: str, rank: int) -> None:
    axes, rules = range(-rank, 0), Rules(_transform_shape, [inner_axes(rank)])

    @op(f"FFT{suffix}", like=rules)
    def forward(x: Array) -> Array:
        check_min_rank(x, rank, "The input")
        return np.fft.fftn(x, axes=axes) if x.size else x

    @op(f"IFFT{suffix}", like=rules)
    def inverse(x: Array) -> Array:
        check_min_rank(x, rank, "The input")
        return np.fft.ifftn(x, axes=axes) if x.size else x

    @op(f"RFFT{suffix}", like=rules)
    def real_forward(x: Array, fft_length: Array, *, Tcomplex: DType) -> Array:
        lengths = _lengths(x, fft_length, rank)
        shape = _output_shape(x, lengths, _halved(lengths))
        return (
            np.fft.rfftn(x, lengths, axes) if x.size and all(shape) else np.zeros(shape, Tcomplex)
        )

    @op(f"IRFFT{suffix}", like=rules)
    def real_inverse(x: Array, fft_length: Array, *, Treal: DType) -> Array:
        lengths = _lengths(x, fft_length, rank)
        shape = _output_shape(x, _halved(lengths), lengths)
        return np.fft.irfftn(x, lengths, axes) if x.size and all(shape) else np.zeros(shape, Treal)


_register("", 1)
_register("2D", 2)
_register("3D", 3)
