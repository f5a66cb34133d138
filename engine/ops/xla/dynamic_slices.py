"""The two XLA ops that TensorFlow also runs outside XLA, as text generation's caches use them."""

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Rows, State, expect
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.facts import shape
from engine.ir.graph import Node
from engine.ops.registry import op
from engine.ops.rules.shapes import same_shape


def _window(whole: tuple[int, ...], starts: Array, sizes: tuple[int, ...]) -> tuple[slice, ...]:
    """A window that would reach outside is moved back in."""
    fits = len(sizes) == len(whole) and all(0 <= n <= m for n, m in zip(sizes, whole, strict=True))
    if starts.shape != (len(whole),) or not fits:
        raise InvalidInput(
            f"A window of shape {list(sizes)} at {starts.tolist()} does not fit {list(whole)}."
        )
    firsts = np.clip(starts, 0, np.subtract(whole, sizes, dtype=np.int64)).tolist()
    return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))


@op("XlaDynamicSlice")
def dynamic_slice(x: Array, starts: Array, sizes: Array) -> Array:
    return x[_window(x.shape, starts, tuple(sizes.ravel().tolist()))]


def _update_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    rows = expect(states[0], Rows)
    require(states[1:] == [rows, SHARED])
    require(shape(node.inputs[0])[rows.axis] == shape(node.inputs[1])[rows.axis])
    return rows


@op("XlaDynamicUpdateSlice", shape=same_shape, rows=[_update_rows])
def dynamic_update_slice(x: Array, update: Array, starts: Array) -> Array:
    result = x.copy()
    result[_window(x.shape, starts, update.shape)] = update
    return result
