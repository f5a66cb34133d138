"""Ops that write values by index, into a copy of a tensor or into a variable."""

import math
from functools import partial

import numpy as np

from engine.analysis.rows import RowAnalysis, laid_out
from engine.analysis.states import SIZES, Coordinates, Pointers, State, expect, extent
from engine.dtypes import Array, is_float
from engine.errors import InvalidInput
from engine.ir.decline import require
from engine.ir.dims import Shape
from engine.ir.facts import rank, shape, sizes
from engine.ir.graph import Node
from engine.ir.op import Effect
from engine.ops.arguments import in_range, of_least_rank, of_rank, of_shape, vector, zeros
from engine.ops.core.gather import flat_positions
from engine.ops.operands import extremes
from engine.ops.registry import op
from engine.ops.rules.shapes import same_shape
from engine.ops.variable import Variable

# How an update meets the value that is there. None replaces it, and the last update wins.
_COMBINERS: dict[str, np.ufunc | None] = {
    "Update": None,
    "Add": np.add,
    "Sub": np.subtract,
    "Min": np.minimum,
    "Max": np.maximum,
}
_ROW_COMBINERS = _COMBINERS | {"Mul": np.multiply, "Div": np.divide}


def _write(combine: np.ufunc | None, target: Array, rows: Array, updates: Array) -> None:
    if combine is None:
        target[rows] = updates
    elif combine is np.divide and target.dtype.kind in "iu":
        if not updates.all():
            raise InvalidInput("Integer division by zero.")
        # Division rounds towards zero, so the signs are kept apart from the sizes.
        signs = np.sign(target)
        np.multiply.at(signs, rows, np.sign(updates))
        np.abs(target, out=target)
        np.floor_divide.at(target, rows, np.abs(updates))
        target *= signs
    elif combine in (np.minimum, np.maximum) and is_float(target.dtype):
        # A NaN that is there stays, but one among the updates is passed over.
        neutral = extremes(target.dtype)[combine is np.minimum]
        combine.at(target, rows, np.where(np.isnan(updates), neutral, updates).astype(target.dtype))
    else:
        combine.at(target, rows, updates)


def scatter_rows(combine: np.ufunc | None, tensor: Array, indices: Array, updates: Array) -> Array:
    result = of_least_rank(tensor, 1, "The tensor").copy()
    if updates.ndim:
        of_shape(updates, indices.shape + tensor.shape[1:], "updates")
        updates = updates.reshape(indices.size, *tensor.shape[1:])
    _write(combine, result, in_range(indices, len(tensor), "indices").ravel(), updates)
    return result


def _write_nd(
    combine: np.ufunc | None, target: Array, indices: Array, updates: Array, policy: str
) -> Array:
    of_least_rank(target, 1, "The tensor")
    if of_least_rank(indices, 1, "indices").ndim == 1:  # a list of rows, not one index
        indices = indices[:, None]
    *outer, depth = indices.shape
    if not indices.size and not updates.size:
        return target
    if not target.size or not depth:
        raise InvalidInput(f"Indices of shape {indices.shape} name nothing in {target.shape}.")
    positions, kept = flat_positions(indices, target.shape, policy)
    inner = target.shape[depth:]
    rows = of_shape(updates, (*outer, *inner), "updates").reshape(math.prod(outer), *inner)
    _write(combine, target.reshape(-1, *inner), positions, rows[kept])
    return target


def _scatter_nd_shape(node: Node) -> Shape:
    return sizes(node.inputs[2])


def _scatter_rows(node: Node, states: list[State], analysis: RowAnalysis) -> State:
    first = int(node.op != "ScatterNd")
    found, whole, layout = states[first], shape(node.outputs[0]), shape(node.inputs[first])
    if isinstance(found, Pointers) and not found.pooled and layout[-1] == 1:
        found = Coordinates(found.rows, found.target, len(layout) - 1)
    expect(found, Coordinates)
    require(found.column == rank(node.inputs[first]) - 1 and states[first + 1] == found.rows)
    size = extent(node.inputs[0], states[0]) if first else whole[0]
    require(
        size == found.target and analysis.is_shared(*whole[1:]) and (first or states[2] is SIZES)
    )
    return laid_out(size, analysis)


@op("ScatterNd", shape=_scatter_nd_shape, rows=[_scatter_rows])
def scatter_nd(indices: Array, updates: Array, shape: Array, *, bad_indices_policy: str) -> Array:
    target = zeros(vector(shape, "shape"), updates.dtype)
    return _write_nd(np.add, target, indices, updates, bad_indices_policy)


def scatter_tensor(
    combine: np.ufunc | None,
    tensor: Array,
    indices: Array,
    updates: Array,
    *,
    bad_indices_policy: str,
) -> Array:
    return _write_nd(combine, tensor.copy(), indices, updates, bad_indices_policy)


def scatter_variable(
    combine: np.ufunc | None, variable: Variable, *operands: Array, bad_indices_policy: str
) -> Variable:
    variable.value = scatter_tensor(
        combine, variable.read(), *operands, bad_indices_policy=bad_indices_policy
    )
    return variable


def scatter_variable_rows(
    combine: np.ufunc | None, variable: Variable, indices: Array, updates: Array
) -> Variable:
    variable.value = scatter_rows(combine, variable.read(), indices, updates)
    return variable


def inplace(combine: np.ufunc | None, tensor: Array, rows: Array, updates: Array) -> Array:
    """Despite the name this makes a copy. Rows wrap around, in both directions."""
    of_rank(updates, tensor.ndim, "v")
    of_rank(rows, 1, "i")
    if not tensor.size:
        return tensor
    return scatter_rows(combine, tensor, rows % len(tensor), updates)


op("ScatterNdNonAliasingAdd", shape=same_shape)(partial(scatter_tensor, np.add))
for _name, _combine in _COMBINERS.items():
    op(f"TensorScatter{_name}", shape=same_shape, rows=[_scatter_rows])(
        partial(scatter_tensor, _combine)
    )
    op(f"ScatterNd{_name}", f"ResourceScatterNd{_name}", effect=Effect.WRITES)(
        partial(scatter_variable, _combine)
    )
for _name, _combine in _ROW_COMBINERS.items():
    op(f"Scatter{_name}", f"ResourceScatter{_name}", effect=Effect.WRITES)(
        partial(scatter_variable_rows, _combine)
    )
for _name in ("Update", "Add", "Sub"):
    op(f"Inplace{_name}", shape=same_shape)(partial(inplace, _COMBINERS[_name]))
