"""Quantisation, real and simulated. The order of the float32 steps decides ties, so it is kept."""

from collections.abc import Callable

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import State, rows_of
from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.graph import Node
from engine.ops.operands import check_min_rank, int_scalar, round_half_away
from engine.ops.registry import op
from engine.ops.rules.kinds import LAST_AXIS, UNARY
from engine.ops.rules.shapes import same_shape

_ROUNDERS: dict[str, Callable[[Array], Array]] = {
    "HALF_TO_EVEN": np.rint,
    "HALF_UP": lambda x: np.floor(x) + (x - np.floor(x) >= 0.5),
    "HALF_AWAY_FROM_ZERO": round_half_away,
}


def _ranges(x: Array, low: Array, high: Array, axis: int | None) -> tuple[Array, Array]:
    """The bounds, shaped to broadcast along `axis`."""
    if axis is None:
        if low.size != 1 or high.size != 1:
            raise InvalidInput(f"The bounds must be scalars, not {low.shape} and {high.shape}.")
        return low.reshape(()), high.reshape(())
    if not 0 <= axis < x.ndim or not low.shape == high.shape == (x.shape[axis],):
        raise InvalidInput(
            f"Bounds of shapes {low.shape} and {high.shape} do not fit axis {axis} of {x.shape}."
        )
    shape = (len(low), *[1] * (x.ndim - 1 - axis))
    return low.reshape(shape), high.reshape(shape)


def _check_order(low: Array, high: Array) -> None:
    if (low > high).any():
        raise InvalidInput(f"The minimum {low.ravel()} exceeds the maximum {high.ravel()}.")


def _fake_quantise(
    x: Array, low: Array, high: Array, num_bits: int, narrow_range: bool, divides: bool = False
) -> Array:
    if not 2 <= num_bits <= 16:
        raise InvalidInput(f"num_bits must be from 2 to 16, but is {num_bits}.")
    first, last = int(narrow_range), (1 << num_bits) - 1
    step, inverse = (high - low) / (last - first), (last - first) / (high - low)
    zero = round_half_away(np.clip(first - low / step, first, last))  # 0.0 must be a level
    start, end = (first - zero) * step, (last - zero) * step
    shifted = np.maximum(np.minimum(x, end), start) - start
    scaled = shifted / step if divides else shifted * inverse
    levels = np.floor(scaled - np.floor(-start * inverse + 0.5) + 0.5)
    return np.where((low == 0) & (high == 0), 0, levels * step)


@op("FakeQuantWithMinMaxArgs", like=UNARY)
def fake_quant_args(
    x: Array, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Array:
    if not min < max:
        raise InvalidInput(f"min must be less than max, but they are {min} and {max}.")
    return _fake_quantise(x, np.array(min, x.dtype), np.array(max, x.dtype), num_bits, narrow_range)


@op("FakeQuantWithMinMaxVars", like=LAST_AXIS)
def fake_quant_vars(
    x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool
) -> Array:
    return _fake_quantise(x, *_ranges(x, low, high, None), num_bits, narrow_range, divides=True)


@op("FakeQuantWithMinMaxVarsPerChannel", like=LAST_AXIS)
def fake_quant_per_channel(
    x: Array, low: Array, high: Array, *, num_bits: int, narrow_range: bool
) -> Array:
    check_min_rank(x, 1, "The input")
    return _fake_quantise(x, *_ranges(x, low, high, x.ndim - 1), num_bits, narrow_range)


def _scales(low: Array, high: Array, first: float, last: float) -> tuple[Array, Array]:
    """The scales that would take each bound to its level, where their signs agree."""
    unlimited = np.finfo(low.dtype).max
    return (
        np.where(first * low > 0, first / low, unlimited),
        np.where(last * high > 0, last / high, unlimited),
    )


def _quantiser_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    axis = node.attrs.get("axis", -1)
    require(node.attrs["range_given"] and axis != rows_of(states).axis)
    return states[0]


@op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4", shape=same_shape, rows=[_quantiser_rows])
def quantize_and_dequantize(
    x: Array,
    low: Array,
    high: Array,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    round_mode: str = "HALF_TO_EVEN",
) -> Array:
    if not 0 < num_bits < 63 - signed_input or not -1 <= axis < x.ndim:
        raise InvalidInput(f"num_bits {num_bits} or axis {axis} of {x.shape} is out of range.")
    if range_given:
        low, high = _ranges(x, low, high, None if axis == -1 else axis)
        _check_order(low, high)
    else:
        others = tuple(other for other in range(x.ndim) if other != axis)
        low = x.min(others, keepdims=True, initial=np.inf)
        high = x.max(others, keepdims=True, initial=-np.inf)
    last = (1 << num_bits - signed_input) - 1
    first = narrow_range - last - 1 if signed_input else 0
    from_low, from_high = _scales(low, high, first, last)
    by_low = from_low < from_high
    step = np.where(by_low, low / first, high / last)
    if range_given:
        x = np.minimum(x, np.where(by_low, last * step, high))
        x = np.maximum(x, np.where(by_low, low, first * step))
    return _ROUNDERS[round_mode](x * np.minimum(from_low, from_high)) * step


@op("QuantizeAndDequantizeV3", shape=same_shape, rows=[_quantiser_rows])
def quantize_and_dequantize_v3(
    x: Array,
    low: Array,
    high: Array,
    num_bits: Array,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
) -> Array:
    return quantize_and_dequantize(
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=int_scalar(num_bits, "num_bits"),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


@op("QuantizeAndDequantize", shape=same_shape, rows=[_quantiser_rows])
def quantize_and_dequantize_v1(
    x: Array,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    input_min: float,
    input_max: float,
) -> Array:
    return quantize_and_dequantize(
        x,
        np.array(input_min, x.dtype),
        np.array(input_max, x.dtype),
        signed_input=signed_input,
        num_bits=num_bits,
        range_given=range_given,
        narrow_range=False,
        axis=-1,
    )


@op("QuantizeV2")
def quantize(
    x: Array,
    min_range: Array,
    max_range: Array,
    *,
    T: DType,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> tuple[Array, Array, Array]:
    low, high = _ranges(x, min_range, max_range, None if axis == -1 else axis)
    _check_order(low, high)
    least_span = np.maximum(1, np.maximum(np.abs(low), np.abs(high))) * ensure_minimum_range
    low = np.minimum(low, 0)
    high = np.maximum(np.maximum(high, low + least_span), 0)
    first, last = np.iinfo(T).min, np.iinfo(T).max
    scale = ((last - first) / (high - low).astype(np.float64)).astype(np.float32)
    if mode == "SCALED":
        scale = np.minimum(*_scales(low, high, first + narrow_range, last))
        low, high = (first + narrow_range) / scale, last / scale
        levels = _ROUNDERS[round_mode](np.clip(x, low, high) * scale)
    elif mode == "MIN_FIRST":
        levels = round_half_away(x * scale) - (round_half_away(low * scale) - first)
    else:
        levels = round_half_away((np.clip(x, low, high) - low) * scale + first)
    shape = () if axis == -1 else (-1,)
    return np.clip(levels.astype(np.float64), first, last), low.reshape(shape), high.reshape(shape)


@op("Dequantize")
def dequantize(
    x: Array, min_range: Array, max_range: Array, *, mode: str, narrow_range: bool, axis: int
) -> Array:
    low, high = _ranges(x, min_range, max_range, None if axis == -1 else axis)
    first, last = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
    levels = x.astype(np.float32)
    if mode == "SCALED":
        return levels * (
            np.maximum(low / (first + narrow_range), high / last) if first else high / last
        )
    step = (high - low) / (last - first)
    if mode == "MIN_FIRST":
        low = np.where(step == 0, low, round_half_away(low / step) * step)
    return (levels - first) * step + low
