"""XLA's scatter, which writes or combines windows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engine.analysis.rows import RowAnalysis
from engine.analysis.states import SHARED, Rows, State, expect
from engine.dtypes import Array
from engine.errors import InvalidInput
from engine.ir import dims
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import rank, shape
from engine.ir.graph import Node
from engine.limits import check_allocation
from engine.ops.arguments import filled
from engine.ops.registry import op
from engine.ops.rules.shapes import same_shape

COMBINATIONS = {
    "add": np.add,
    "and": np.bitwise_and,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "or": np.bitwise_or,
    "subtract": np.subtract,
}


class ScatterAxes(NamedTuple):
    window: tuple[int, ...]  # of the updates; their other axes are those of the indices
    inserted: tuple[int, ...]  # of the target, along which a window has one element and no axis
    indexed: tuple[int, ...]  # of the target, for each component of an index
    paired: tuple[int, ...]  # of the target, each of which goes in step with...
    partners: tuple[int, ...]  # ...this axis of the indices

    def spanned(self, target_rank: int) -> list[int]:
        """The target's axis for each of `window`."""
        return [axis for axis in range(target_rank) if axis not in self.inserted + self.paired]

    def picks(self, updates_rank: int) -> list[int]:
        return [axis for axis in range(updates_rank) if axis not in self.window]


def _scatter_rows(node: Node, states: list[State], _: RowAnalysis) -> State:
    (target, _indices, updates), axes = node.inputs, node.attrs["axes"]
    rows = expect(states[0], Rows)
    indices: State
    if rows.axis in axes.paired:
        partner = axes.partners[axes.paired.index(rows.axis)]
        along, indices = axes.picks(rank(updates))[partner], replace(rows, axis=partner)
    else:
        spanned = axes.spanned(rank(target))
        require(rows.axis in spanned and rows.axis not in axes.indexed)
        along, indices = axes.window[spanned.index(rows.axis)], SHARED
    require(states[1:] == [indices, replace(rows, axis=along)])
    require(shape(updates)[along] == shape(target)[rows.axis])
    return rows


def _landings(
    target: Array, indices: Array, updates: Array, axes: ScatterAxes
) -> tuple[Array, Array]:
    """Each update's cell, and the update. A window that reaches outside is dropped whole."""
    updates = updates.transpose([*axes.picks(updates.ndim), *axes.window])
    *outer, _ = indices.shape
    if list(updates.shape[: len(outer)]) != outer:
        raise InvalidInput(
            f"Updates of shape {updates.shape} do not fit indices of {indices.shape}."
        )
    check_allocation(updates.shape, np.int64)
    sizes = dict(zip(axes.spanned(target.ndim), updates.shape[len(outer) :], strict=True))
    starts = dict(zip(axes.indexed, np.moveaxis(indices, -1, 0), strict=True))
    numbers = np.indices(outer, sparse=True)
    starts |= {axis: numbers[p] for axis, p in zip(axes.paired, axes.partners, strict=True)}
    firsts, offsets, fits = np.zeros(outer, np.int64), np.zeros((), np.int64), np.ones(outer, bool)
    for axis, whole in enumerate(target.shape):
        start = np.asarray(starts.get(axis, 0)).astype(np.int64)
        fits &= (start >= 0) & (start <= whole - sizes.get(axis, 1))
        firsts, offsets = firsts * whole + start, offsets * whole
        if axis in sizes:
            offsets = np.add.outer(offsets, np.arange(sizes[axis]))
    return np.add.outer(np.asarray(firsts)[fits], offsets).ravel(), updates[fits].ravel()


@op("Scatter", schema="", shape=same_shape, rows=[_scatter_rows])
def scatter(
    target: Array, indices: Array, updates: Array, *, axes: ScatterAxes, kind: str
) -> Array:
    """Of several replacements for one cell, the last wins."""
    (cells, values), result = _landings(target, indices, updates, axes), target.flatten()
    if kind == "replace":
        result[cells] = values
    else:
        COMBINATIONS[kind].at(result, cells, values)
    return result.reshape(target.shape)


def _rounds_shape(node: Node) -> Shape:
    return (dims.unknown(), *shape(node.inputs[0]))


@op("ScatterRounds", schema="", shape=_rounds_shape)
def scatter_rounds(target: Array, indices: Array, updates: Array, *, axes: ScatterAxes) -> Array:
    """For each round and cell, the position of the update that reaches it then, or else -1."""
    check_allocation(updates.shape, np.int64)
    positions = np.arange(updates.size).reshape(updates.shape)
    cells, arrivals = _landings(target, indices, positions, axes)
    order = cells.argsort(kind="stable")
    rounds = np.arange(len(cells)) - cells[order].searchsorted(cells[order])
    result = filled((rounds.max(initial=-1) + 1, target.size), -1, np.dtype(np.int32))
    result[rounds, cells[order]] = arrivals[order]
    return result.reshape(len(result), *target.shape)
