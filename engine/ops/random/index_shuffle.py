"""Where an index lands in a seeded permutation, found without making the permutation.

The index is enciphered again and again until it falls in range. The cipher is Simon, with words
just wide enough for the range.
"""

import numpy as np

from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.limits import check_allocation, check_deadline
from engine.ops.registry import op
from engine.ops.sparse.tensor import group

_SIMON_SEQUENCE = 0x7369F885192C0EF5
_LEAST_WIDTH = 8
_MAX_ROUNDS = 1000


def _rotated(word: Array, places: Array | int, width: Array) -> Array:
    return (word << places | word >> (width - places)) & ((1 << width) - 1)


def _enciphered(value: Array, seeds: Array, width: Array, rounds: int) -> Array:
    mask = (1 << width) - 1
    left: Array = value >> width & mask
    right: Array = value & mask
    keys: list[Array] = list(seeds & mask)
    for number in range(rounds):
        mixed = _rotated(right, 1, width) & _rotated(right, 8, width) ^ _rotated(right, 2, width)
        left, right = right, left ^ mixed ^ keys[0]
        constant = mask ^ 3 ^ (number < width) * np.uint64(_SIMON_SEQUENCE >> number & 1)
        turned = _rotated(keys[2], width - 3, width) ^ _rotated(keys[2], width - 4, width)
        keys = [*keys[1:], constant ^ keys[0] ^ turned]
    return left << width | right


def _walk(values: Array, seeds: Array, largest: Array, rounds: int) -> Array:
    bits = np.ceil(np.log2(np.maximum(largest, 1)))
    widths = np.maximum(np.ceil(bits / 2), _LEAST_WIDTH).astype(np.uint64)
    lanes = np.arange(len(values))
    while lanes.size:
        check_deadline()
        values[lanes] = _enciphered(values[lanes], seeds[:, lanes], widths[lanes], rounds)
        lanes = lanes[values[lanes] > largest[lanes]]
    return values


def _look_up(values: Array, seed: Array, largest: int, rounds: int) -> Array:
    """In a small range a walk takes thousands of steps, so all walks are shortened together."""
    everything = np.arange(1 << 2 * _LEAST_WIDTH, dtype=np.uint64)
    width = np.array([_LEAST_WIDTH], np.uint64)
    following = _enciphered(everything, seed[:, None], width, rounds).astype(np.intp)
    while (following[values] > largest).any():
        following = np.where(following > largest, following[following], following)
    return following[values]


@op("RandomIndexShuffle")
def random_index_shuffle(index: Array, seed: Array, max_index: Array, *, rounds: int) -> Array:
    if rounds % 2 or not 4 <= rounds <= _MAX_ROUNDS:
        raise InvalidInput(f"rounds is {rounds}, but must be even, and from 4 to {_MAX_ROUNDS}.")
    count = max(index.size, max_index.size, seed.size // 3)
    if {index.shape, max_index.shape} - {(), (count,)} or seed.shape not in ((3,), (count, 3)):
        raise InvalidInput(
            f"index, seed and max_index have shapes {index.shape}, {seed.shape} and "
            f"{max_index.shape}, but need (n,), (n, 3) and (n,). Each may leave out n."
        )
    if ((index < 0) | (index > max_index)).any():
        raise InvalidInput("Each index must be from 0 to its max_index.")
    check_allocation((count, 3), np.uint64)
    values, largest = (np.broadcast_to(x, count).astype(np.uint64) for x in (index, max_index))
    seeds = np.broadcast_to(seed, (count, 3)).T.astype(np.uint64)
    long_walks = largest < 256
    values[~long_walks] = _walk(
        values[~long_walks], seeds[:, ~long_walks], largest[~long_walks], rounds
    )
    lanes = np.flatnonzero(long_walks)
    order, starts = group(np.vstack([seeds[:, lanes], largest[lanes]]).T)
    for alike in np.split(lanes[order], starts)[1:]:
        check_deadline()
        values[alike] = _look_up(values[alike], seeds[:, alike[0]], largest[alike[0]], rounds)
    return values if index.ndim or max_index.ndim or seed.ndim > 1 else values[0]
