"""Numbers the tensors of a list of instructions, for the native executor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from engine.dtypes import STRING, VARIANT, is_opaque
from engine.ir.graph import Tensor
from engine.ir.op import Runner
from engine.ir.recipes import made_by
from engine.ir.weights import WeightStore
from native import host_ops


class Instruction(NamedTuple):
    kernel: Any  # None: only Python has one
    fallback: Runner | None
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]


def assemble(
    inputs: Sequence[Tensor],
    instructions: Sequence[Instruction],
    outputs: Sequence[Tensor],
    store: WeightStore,
) -> Any:
    slots, count = {tensor: slot for slot, tensor in enumerate(inputs)}, len(inputs)
    constants: dict[tuple[Tensor, bool], int] = {}

    def slot(tensor: Tensor, is_read: bool = True) -> int:
        if tensor in slots:
            return slots[tensor]
        return ~constants.setdefault((tensor, is_read), len(constants))

    last_use = {t: i for i, each in enumerate(instructions) for t in (*each.inputs, *each.outputs)}
    for tensor in outputs:
        last_use.pop(tensor, None)
    described, spare = [], list[int]()
    for position, (kernel, fallback, reads, writes) in enumerate(instructions):
        sources = [slot(tensor, kernel is not None) for tensor in reads]
        for tensor in writes:
            slots[tensor], count = (spare.pop(), count) if spare else (count, count + 1)
        dead = {slots[t] for t in (*reads, *writes) if t in slots and last_use.get(t) == position}
        spare += dead
        dtypes = [tensor.dtype for tensor in writes]
        described.append((kernel, fallback, sources, list(map(slot, writes)), dtypes, dead))
    results = list(map(slot, outputs))
    values = [_constant(tensor, is_read, store) for tensor, is_read in constants]
    return made_by(host_ops.link, [t.dtype for t in inputs], count, values, described, results)


def _constant(tensor: Tensor, is_read: bool, store: WeightStore) -> tuple[Any, Any]:
    """One that is only passed on to Python stays the object that it is."""
    if is_opaque(tensor.dtype) or not is_read:
        return tensor.value, VARIANT
    if tensor.dtype == STRING:
        return tensor.value, STRING
    return store.kept(np.require(tensor.value, requirements=["C", "A"])), tensor.dtype
