"""The Philox generator, and TensorFlow's ways of making numbers from its 32-bit words."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from engine.dtypes import Array, DType

# TensorFlow sets this many blocks aside for each value, for samplers that may reject some.
BLOCKS_PER_VALUE = 256
_WORD = (1 << 32) - 1
_LONG = (1 << 64) - 1
_CHUNK = 1 << 13  # blocks that stay in the cache over the ten rounds


@dataclass(frozen=True)
class Philox:
    """Philox 4x32-10: block n is four words that depend only on the key and on counter + n."""

    key: int  # 64 bits
    counter: int  # 128 bits

    @classmethod
    def of(cls, key: int, low: int, high: int) -> "Philox":
        return cls(int(key) & _LONG, int(low) & _LONG | (int(high) & _LONG) << 64)

    @classmethod
    def from_seed(cls, first: int, second: int) -> "Philox":
        """A stateless op's seed is scrambled first, so that similar seeds are unrelated."""
        key, high = cls.of(0x02461E29_3EC8F720, first, second).words(4).view(np.uint64)
        return cls.of(key, 0, high)

    def state(self) -> Array:
        """The counter's low and high halves, then the key."""
        return np.array([self.counter & _LONG, self.counter >> 64 & _LONG, self.key], np.uint64)

    def skip(self, blocks: int) -> "Philox":
        return Philox(self.key, self.counter + (blocks & _LONG))

    def blocks(self, numbers: Array) -> Array:
        words = np.empty((len(numbers), 4), np.uint32)
        start_low, start_high, _ = self.state()
        for at in range(0, len(numbers), _CHUNK):
            low = numbers[at : at + _CHUNK].astype(np.uint64) + start_low
            high = (low < start_low) + start_high
            a, b, c, d = low & _WORD, low >> 32, high & _WORD, high >> 32
            for round_number in range(10):
                key0 = (self.key + round_number * 0x9E3779B9) & _WORD
                key1 = ((self.key >> 32) + round_number * 0xBB67AE85) & _WORD
                p, q = a * 0xD2511F53, c * 0xCD9E8D57
                a, b, c, d = q >> 32 ^ b ^ key0, q & _WORD, p >> 32 ^ d ^ key1, p & _WORD
            words[at : at + _CHUNK] = np.stack([a, b, c, d], -1)
        return words

    def words(self, count: int) -> Array:
        """At least `count` words, in whole blocks."""
        return self.blocks(np.arange(-(-count // 4))).ravel()

    def draw(self, convert: Callable[[Array, DType], Array], count: int, dtype: DType) -> Array:
        return convert(self.words(count * (2 if dtype.itemsize == 8 else 1)), dtype)[:count]


def to_integers(words: Array, dtype: DType) -> Array:
    return words.view(dtype)


def to_uniform(words: Array, dtype: DType) -> Array:
    """Fill the mantissa of a value in [0, 1)."""
    if dtype.itemsize == 8:
        words = words[..., ::2].astype(np.uint64) << 32 | words[..., 1::2]
    steps = 1 << ml_dtypes.finfo(dtype).nmant
    return (words & (steps - 1)).astype(_working(dtype)) / steps


def to_normal(words: Array, dtype: DType) -> Array:
    """The Box-Muller transform."""
    uniform = to_uniform(words, _working(dtype))
    radius = np.sqrt(-2 * np.log(np.maximum(uniform[..., ::2], 1e-7)))
    angle = (2 * np.pi * uniform[..., 1::2].astype(np.float64)).astype(uniform.dtype)
    return np.stack([np.sin(angle) * radius, np.cos(angle) * radius], -1).reshape(uniform.shape)


def _working(dtype: DType) -> DType:
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)
