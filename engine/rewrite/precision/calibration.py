"""Fits a layer's int8 arithmetic to the inputs that it was seen to get."""

import numpy as np

from engine.dtypes import Array
from engine.ir.narrowing import Narrowing, quantised_weights
from engine.rewrite.precision.layers import Layer, Treatment

_ROWS_A_CALL, _MOST_ROWS, _MOST_COLUMNS = 8, 512, 128  # that the noise is estimated on
_STRENGTHS = (0.35, 0.5, 0.65, 0.8)  # how much of a channel's range moves into its weights
_LEAST_GAIN = 0.9  # smoothing costs a product for each input, so it must cut the noise to this


class Statistics:
    """Of a layer's input, by channel."""

    def __init__(self, layer: Layer) -> None:
        channels = layer.weights.shape[-2]
        self._is_image = layer.node.op == "Convolution"
        self._random = np.random.default_rng(0)
        self.count, self.largest = 0, np.zeros(channels, np.float32)
        self.sums, self.squares = np.zeros(channels), np.zeros(channels)
        # For some of the rows or images, each of which has one scale: lows, then highs.
        self.extremes: list[Array] = []

    def add(self, x: Array) -> None:
        if not x.size or x.shape[-1] != len(self.largest) or not np.isfinite(x).all():
            return
        rows = x.reshape(-1, x.shape[-1])
        self.count += len(rows)
        self.sums += rows.sum(0)
        self.squares += np.einsum("ij,ij->j", rows, rows)
        lows = highs = rows
        if self._is_image:
            images = x.reshape(len(x), -1, x.shape[-1])
            lows, highs = images.min(1), images.max(1)
        self.largest = np.maximum(self.largest, np.maximum(-lows.min(0), highs.max(0)))
        if len(self.extremes) < _MOST_ROWS:
            for row in self._random.permutation(len(lows))[:_ROWS_A_CALL]:
                self.extremes.append(np.stack([lows[row], highs[row]]))


def int8_treatment(layer: Layer, seen: Statistics) -> Treatment:
    weights = layer.weights
    narrowing = Narrowing("int8", _smoothing(weights, seen))
    return Treatment(narrowing, _correction(weights, narrowing, seen) if layer.bias else None)


def _smoothing(weights: Array, seen: Statistics) -> Array | None:
    """A few large channels, as transformers have, would leave the others almost no levels."""
    taps = weights.reshape(-1, *weights.shape[-2:])
    of_weights = _floored(np.maximum(taps.max((0, 2)), -taps.min((0, 2))))
    of_input = _floored(seen.largest)
    sample = np.abs(taps[..., :: -(-taps.shape[-1] // _MOST_COLUMNS)]).astype(float)
    extremes = np.array(seen.extremes, float)

    def noise(factors: Array) -> float:
        """Twelve times the variance that rounding adds to the results."""
        lows, highs = (extremes / factors).swapaxes(0, 1)
        input_steps = (highs.max(1, initial=0) - lows.min(1, initial=0)) / 255
        scaled = sample * factors[:, None]
        weight_steps = scaled.max((0, 1)) / 100  # room for pairs leaves about so many levels
        power = len(taps) * (seen.squares / seen.count / factors**2).sum()
        return float((input_steps**2).mean() * (scaled**2).sum() + (weight_steps**2).sum() * power)

    best = min((of_input**each / of_weights ** (1 - each) for each in _STRENGTHS), key=noise)
    if noise(best) < _LEAST_GAIN * noise(np.ones_like(best)):
        return (best / np.median(best)).astype(np.float32)
    return None


def _floored(sizes: Array) -> Array:
    """A channel that was quiet in calibration must not be magnified: it may be loud later."""
    loud = sizes[sizes > 0].astype(float)
    return sizes.astype(float).clip(np.median(loud) / 2 if loud.size else 1)


def _correction(weights: Array, narrowing: Narrowing, seen: Statistics) -> Array | None:
    """What rounding the weights takes from each column's mean."""
    means = (seen.sums / seen.count).astype(np.float32)
    levels, steps = quantised_weights(weights, narrowing)
    smoothed = means if narrowing.smoothing is None else means / narrowing.smoothing
    lost = means @ weights - smoothed @ levels.astype(np.float32) * steps
    total = lost.reshape(-1, len(steps)).sum(0)
    return total if np.isfinite(total).all() else None
