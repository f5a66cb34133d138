"""Finds the indices that only count along their own axis, as in `x[arange(len(x)), chosen]`.

Such an axis goes in step with the table's. Said so, it shows that each row looks only into itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

from engine.frontends.stablehlo.lowering import Lowering
from engine.frontends.stablehlo.scope import INT32, INT64
from engine.frontends.stablehlo.values import Value
from engine.ir.dims import Dim, Size
from engine.ir.graph import Tensor


class Pairing(NamedTuple):
    indices: Value  # each a vector along the last axis
    indexed: tuple[int, ...]  # of the table, for each component of an index
    paired: tuple[int, ...]  # of the table, each of which goes in step with...
    partners: tuple[int, ...]  # ...this axis of the indices


def with_counters_paired(
    g: Lowering, given: Pairing, table: Value, collapsed: Sequence[int]
) -> Pairing:
    """Fixed sizes are left alone, since none of them is the batch's."""
    parts = g.columns.get(given.indices, ())
    if len(parts) != len(given.indexed):
        return given
    pairs, rest = dict(zip(given.paired, given.partners, strict=True)), {}
    for axis, part in zip(given.indexed, parts, strict=True):
        size, along = table.shape[axis], part.stored_axes
        is_free = axis in collapsed and len(along) == 1 and along[0] not in pairs.values()
        if is_free and isinstance(size, Size) and _counts_to(part.tensor, size):
            pairs[axis] = along[0]
        else:
            rest[axis] = part
    if not rest or len(rest) == len(parts):
        return given
    indices = g.joined(list(rest.values()), given.indices.rank - 1)
    return Pairing(indices, tuple(rest), tuple(pairs), tuple(pairs.values()))


def _counts_to(tensor: Tensor, size: Dim) -> bool:
    while (source := _copied_from(tensor)) is not None:
        tensor = source
    if tensor.is_constant or tensor.node.op != "Range":
        return False
    start, _, step = tensor.node.inputs
    return _is(start, 0) and _is(step, 1) and tensor.shape == (size,)


def _copied_from(tensor: Tensor) -> Tensor | None:
    """The input whose elements it has, provided that none of them is negative."""
    if tensor.is_constant or tensor.dtype not in (INT32, INT64):
        return None
    op, inputs = tensor.node.op, tensor.node.inputs
    if op in ("ExpandDims", "Squeeze") or (op == "Cast" and inputs[0].dtype == INT32):
        return inputs[0]
    if op in ("Add", "Mul"):
        others = [x for x in inputs if not _is(x, int(op == "Mul"))]
        return others[0] if len(others) == 1 else None
    if op == "Select" and not inputs[0].is_constant:  # NumPy's rule for a negative index
        test = inputs[0].node
        if test.op == "Less" and test.inputs[0] is inputs[2] and _is(test.inputs[1], 0):
            return inputs[2]
    return None


def _is(tensor: Tensor, number: int) -> bool:
    return tensor.is_constant and tensor.shape == () and bool(tensor.value == number)
