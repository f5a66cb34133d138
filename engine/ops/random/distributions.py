"""Samplers. Most take a generator, a shape, a dtype and the distribution's parameters.

Rejection samplers give each value a stream of its own, so all values advance together.
"""

import math
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from engine.dtypes import Array, DType
from engine.errors import InvalidInput
from engine.limits import check_deadline
from engine.ops.core.error_function import erfc, ndtri
from engine.ops.numeric.gamma_functions import log_gamma
from engine.ops.operands import check_broadcast, check_rank, finite_extremes, int_scalar
from engine.ops.random.philox import BLOCKS_PER_VALUE, Philox, to_integers, to_normal, to_uniform

Shape = tuple[int, ...]
_DOUBLE = np.dtype(np.float64)


def uniform(generator: Philox, shape: Shape, dtype: DType) -> Array:
    return generator.draw(to_uniform, math.prod(shape), dtype).reshape(shape)


def normal(generator: Philox, shape: Shape, dtype: DType) -> Array:
    return generator.draw(to_normal, math.prod(shape), dtype).reshape(shape)


def full_integers(generator: Philox, shape: Shape, dtype: DType) -> Array:
    return generator.draw(to_integers, math.prod(shape), dtype).reshape(shape)


def integers(generator: Philox, shape: Shape, dtype: DType, low: Array, high: Array) -> Array:
    span = int_scalar(high, "maxval") - int_scalar(low, "minval")
    if span <= 0 and all(shape):
        raise InvalidInput(f"minval must be less than maxval, but they are {low} and {high}.")
    bits = full_integers(generator, shape, np.dtype(f"u{dtype.itemsize}"))
    return (bits % max(span, 1)).astype(dtype) + low


def truncated_normal(generator: Philox, shape: Shape, dtype: DType) -> Array:
    count, width = math.prod(shape), 2 if dtype.itemsize == 8 else 4
    groups = np.zeros((-(-count // width), width), dtype)
    filled = np.zeros(len(groups), np.intp)
    step = 0
    while (lanes := np.flatnonzero(filled < width)).size:
        words = generator.blocks(lanes * (width * BLOCKS_PER_VALUE // 4) + step)
        for values in to_normal(words, dtype).T:
            accepted = (np.abs(values) < 2) & (filled[lanes] < width)
            groups[lanes[accepted], filled[lanes[accepted]]] = values[accepted]
            filled[lanes[accepted]] += 1
        step += 1
    return groups.ravel()[:count].reshape(shape)


def categories(generator: Philox, shape: Shape, logits: Array) -> Array:
    """A class whose logit is not finite is never drawn."""
    logits = logits.astype(np.float64)
    logits = np.where(np.isfinite(logits), logits, -np.inf)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    cumulative = np.nan_to_num(weights).cumsum(-1)
    targets = uniform(generator, shape, _DOUBLE) * cumulative[:, -1:]
    rows = [
        row.searchsorted(wanted, "right") for row, wanted in zip(cumulative, targets, strict=True)
    ]
    return np.array(rows).reshape(shape)


def shuffled(generator: Philox, value: Array) -> Array:
    if value.size <= 1:
        return value
    places = np.arange(len(value))
    partners = places + generator.words(len(value))[: len(value)] % (len(value) - places)
    order = places.tolist()
    for place, partner in enumerate(partners.tolist()):  # each swap depends on those before it
        order[place], order[partner] = order[partner], order[place]
    return value[order]


class _Streams:
    """One stream of float64 values for each lane. A block gives two, and the last goes first."""

    def __init__(
        self, generator: Philox, count: int, spacing: Array | int = BLOCKS_PER_VALUE
    ) -> None:
        self._generator = generator
        self._next_block = np.arange(count) * spacing
        self._spare: dict[object, Array] = defaultdict(lambda: np.full(count, np.nan))

    def take(self, lanes: Array, convert: Callable[[Array, DType], Array] = to_uniform) -> Array:
        check_deadline()
        spare = self._spare[convert]
        values = spare[lanes]
        empty = np.isnan(values)
        spare[lanes] = np.nan
        pairs = convert(self._generator.blocks(self._next_block[lanes[empty]]), _DOUBLE)
        self._next_block[lanes[empty]] += 1
        spare[lanes[empty]], values[empty] = pairs.T
        return values


def _by_parameter(
    sample: Callable[[_Streams, Array], Array], generator: Philox, shape: Shape, parameter: Array
) -> Array:
    lanes = _lanes(shape, parameter).astype(np.float64)
    return _laid_out(sample(_Streams(generator, len(lanes)), lanes), shape, parameter)


def _lanes(shape: Shape, parameter: Array) -> Array:
    """All of one parameter's samples take neighbouring streams."""
    if parameter.ndim and shape[-parameter.ndim :] != parameter.shape:
        raise InvalidInput(f"Shape {shape} must end with the parameter's {parameter.shape}.")
    return parameter.repeat(math.prod(shape) // max(parameter.size, 1))


def _laid_out(samples: Array, shape: Shape, parameter: Array) -> Array:
    return samples.reshape(parameter.size or 1, -1).T.reshape(shape)


def gamma(generator: Philox, shape: Shape, _dtype: DType, alpha: Array) -> Array:
    return _by_parameter(_marsaglia_tsang, generator, shape, alpha)


def _marsaglia_tsang(streams: _Streams, alpha: Array) -> Array:
    result = np.full(len(alpha), np.nan)
    ones = np.flatnonzero(alpha == 1)
    result[ones] = -np.log(1 - streams.take(ones))
    d = alpha + np.where(alpha < 1, 2 / 3, -1 / 3)
    pending = (alpha != 1) & (d > 0) & np.isfinite(d)
    while (lanes := np.flatnonzero(pending)).size:
        x = streams.take(lanes, to_normal)
        v = (1 + x / (3 * np.sqrt(d[lanes]))) ** 3
        lanes, x, v = lanes[v > 0], x[v > 0], v[v > 0]
        u = streams.take(lanes)
        accepted = (u < 1 - 0.0331 * x**4) | (
            np.log(u) < x * x / 2 + d[lanes] * (1 - v + np.log(v))
        )
        result[lanes] = d[lanes] * v
        pending[lanes[accepted]] = False
    small = np.flatnonzero(alpha < 1)
    result[small] *= streams.take(small) ** (1 / alpha[small])
    return result


def poisson(generator: Philox, shape: Shape, dtype: DType, rate: Array) -> Array:
    return np.minimum(_by_parameter(_poisson, generator, shape, rate), finite_extremes(dtype)[1])


def _poisson(streams: _Streams, rate: Array) -> Array:
    result = np.where(np.isfinite(rate), 0, rate)
    lanes = np.flatnonzero(rate < 10)  # Knuth's method
    product = np.ones(len(lanes))
    while lanes.size:
        product = product * streams.take(lanes)
        going = product > np.exp(-rate[lanes])
        lanes, product = lanes[going], product[going]
        result[lanes] += 1
    lanes = np.flatnonzero((rate >= 10) & np.isfinite(rate))  # Hörmann's transformed rejection
    while lanes.size:
        mean = rate[lanes]
        b = 0.931 + 2.53 * np.sqrt(mean)
        a = -0.059 + 0.02483 * b
        u, v = streams.take(lanes) - 0.5, streams.take(lanes)
        margin = 0.5 - np.abs(u)
        k = np.floor((2 * a / margin + b) * u + mean + 0.43)
        squeezed = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        possible = (k >= 0) & ((margin >= 0.013) | (v <= margin))
        height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b))
        result[lanes] = k
        lanes = lanes[
            ~(squeezed | possible & (height <= k * np.log(mean) - mean - log_gamma(k + 1)))
        ]
    return result


def binomial(generator: Philox, shape: Shape, _dtype: DType, counts: Array, probs: Array) -> Array:
    check_broadcast(counts, probs)
    counts, probs = np.broadcast_arrays(counts, probs)
    trials, chance = _lanes(shape, counts), _lanes(shape, probs)
    rarer = np.minimum(chance, 1 - chance)
    is_large = trials * rarer >= 10  # in the parameters' own precision
    streams = _Streams(generator, len(trials), np.where(is_large, BLOCKS_PER_VALUE, 42))
    trials, rarer = np.maximum(trials.astype(np.float64), 0), rarer.astype(np.float64)
    events = np.where(np.isnan(rarer) & (trials > 0), np.nan, 0)
    uncertain = (trials > 0) & (rarer > 0)
    events[uncertain & np.isinf(trials)] = np.nan
    uncertain &= np.isfinite(trials)
    for method, chosen in ((_count_waits, ~is_large), (_transformed_rejection, is_large)):
        lanes = np.flatnonzero(uncertain & chosen)
        events[lanes] = method(streams, lanes, trials[lanes], rarer[lanes])
    return _laid_out(np.where(chance > 0.5, trials - events, events), shape, counts)


def _count_waits(streams: _Streams, lanes: Array, trials: Array, chance: Array) -> Array:
    """How many geometric waits for an event fit into the trials."""
    events, waited = np.zeros((2, len(lanes)))
    going = np.arange(len(lanes))
    while going.size:
        waited[going] += np.ceil(np.log(streams.take(lanes[going])) / np.log1p(-chance[going]))
        going = going[waited[going] <= trials[going]]
        events[going] += 1
    return events


def _transformed_rejection(streams: _Streams, lanes: Array, trials: Array, chance: Array) -> Array:
    """Hörmann's BTRS."""
    events = np.zeros(len(lanes))
    going = np.arange(len(lanes))
    while going.size:
        n, p = trials[going], chance[going]
        deviation, mode = np.sqrt(n * p * (1 - p)), np.floor((n + 1) * p)
        b = 1.15 + 2.53 * deviation
        a = -0.0873 + 0.0248 * b + 0.01 * p
        u, v = streams.take(lanes[going]) - 0.5, streams.take(lanes[going])
        margin = 0.5 - np.abs(u)
        k = events[going] = np.floor((2 * a / margin + b) * u + n * p + 0.5)
        squeezed = (margin >= 0.07) & (v <= 0.92 - 4.2 / b)
        height = np.log(v * (2.83 + 5.1 / b) * deviation / (a / margin**2 + b))
        odds = (k - mode) * np.log(p / (1 - p))
        odds += log_gamma(mode + 1) - log_gamma(k + 1) + log_gamma(n - mode + 1)
        odds -= log_gamma(n - k + 1)
        going = going[~(squeezed | (k >= 0) & (k <= n) & (height <= odds))]
    return events


def bounded_normal(generator: Philox, shape: Shape, _dtype: DType, *parameters: Array) -> Array:
    """This inverts the integral. TensorFlow's own values depend on its number of threads."""
    mean, deviation, low, high = (np.broadcast_to(p.astype(np.float64), shape) for p in parameters)
    if not ((deviation > 0) & (low < high)).all():
        raise InvalidInput("Each deviation must be positive, and each minimum below its maximum.")
    deviation = np.where(low > mean, -deviation, deviation)  # the lower tail keeps its digits
    start, end = (erfc((mean - bound) / deviation / math.sqrt(2)) / 2 for bound in (low, high))
    position = start + (end - start) * uniform(generator, shape, _DOUBLE)
    return np.clip(mean + deviation * ndtri(position), low, high)


def bounded_normal_by_row(generator: Philox, shape: Shape, dtype: DType, *rows: Array) -> Array:
    for parameter in rows:
        check_rank(np.atleast_1d(parameter), 1, "Each parameter")
    columns = (parameter.reshape(-1, *[1] * (len(shape) - 1)) for parameter in rows)
    return bounded_normal(generator, shape, dtype, *columns)
