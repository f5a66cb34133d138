"""Moves to disk the weights that only the reference kernels would need.

A back end keeps its own packed copy. Ours is read again only when a call falls back, and the
bundle may be gone by then, so it goes to an unnamed temporary file that is mapped on demand.
"""

import logging
import mmap
import os
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from engine.dtypes import Array, is_opaque
from engine.ir.graph import Graph, Tensor
from engine.ir.recipes import is_recording
from engine.ir.weights import LEAST_BYTES, WeightStore
from engine.ops.state.table_types import Table
from engine.ops.variable import Variable
from engine.runtime.artifact import Artifact
from engine.runtime.plan import REFERENCE, Plan
from engine.system.memory import HOUSEKEEPING

log = logging.getLogger(__name__)
_LEAST_TOTAL_BYTES = 4 << 20
_ALIGNMENT = 64


def settle(
    graphs: Iterable[Graph],
    plans: Iterable[Plan],
    store: WeightStore,
    may_spill: bool,
    is_narrowed: bool = False,
) -> Artifact:
    """`graphs` are the ones that a call may fall back to."""
    used = [("", t) for graph in graphs for node in graph.walk() for t in node.inputs]
    used += [use for plan in plans for use in _uses(plan)]
    constants = {tensor for _, tensor in used if tensor.is_constant}
    busy = {
        id(tensor.value) for backend, tensor in used if backend in (REFERENCE, "host")
    } | store.resident.keys()
    idle = {tensor for tensor in constants if _is_weight(tensor) and id(tensor.value) not in busy}
    least = 1 if is_narrowed else _LEAST_TOTAL_BYTES  # its user has asked for a smaller model
    if may_spill and sum(tensor.value.nbytes for tensor in idle) >= least:
        if not is_recording():  # else they are about to be written out with all the rest
            HOUSEKEEPING.submit(_spill, idle)
        constants -= idle
    values = [*({id(tensor.value): tensor.value for tensor in constants} | store.resident).values()]
    values += [array for value in values for array in getattr(value, "arrays", ())]  # a forest's
    return Artifact(
        [value for value in values if isinstance(value, np.ndarray)],
        [value for value in values if isinstance(value, Table)],
        [value for value in values if isinstance(value, Variable)],
        store.copied_bytes,
    )


def spill_filters(graphs: Iterable[Graph]) -> None:
    """Ahead of their packing, which takes up to five times their size."""
    nodes = (node for graph in graphs for node in graph.walk() if node.op == "Convolution")
    filters = {node.inputs[1] for node in nodes if _is_weight(node.inputs[1])}
    if sum(tensor.value.nbytes for tensor in filters) >= _LEAST_TOTAL_BYTES:
        _spill(filters)


def _uses(plan: Plan) -> Iterator[tuple[str, Tensor]]:
    for step in plan.steps:
        yield from ((step.backend, tensor) for node in step.nodes for tensor in node.inputs)
        for subplan in step.subplans:
            yield from _uses(subplan)


def _is_weight(tensor: Tensor) -> bool:
    numeric = tensor.is_constant and not is_opaque(tensor.dtype) and not tensor.dtype.hasobject
    return numeric and tensor.value.nbytes >= LEAST_BYTES


def _spill(weights: set[Tensor]) -> None:
    """Safe while calls run: each value is replaced by an equal one."""
    try:
        spilled = _mapped({id(tensor.value): tensor.value for tensor in weights})
    except OSError as error:
        log.warning("A spare copy of the weights stays in memory; set TMPDIR to a disk. %s", error)
        return
    for tensor in weights:
        tensor.value = spilled[id(tensor.value)]


def _mapped(arrays: dict[int, Array]) -> dict[int, Array]:
    offsets = {}
    with tempfile.TemporaryFile() as file:
        for key, array in arrays.items():
            offsets[key] = file.seek(-file.tell() % _ALIGNMENT, os.SEEK_CUR)
            file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.flush()
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return {key: np.ndarray(a.shape, a.dtype, mapping, offsets[key]) for key, a in arrays.items()}
