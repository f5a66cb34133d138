"""A compiled graph: a flat list of steps over numbered slots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from engine import limits
from engine.ir.graph import Node, Tensor
from engine.ir.op import Runner

REFERENCE = "reference"


@dataclass(frozen=True)
class Step:
    run: Runner
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    backend: str
    nodes: Sequence[Node]
    subplans: Sequence["Plan"] = ()  # the compiled branches or loop body of a control-flow node


class Plan:
    def __init__(
        self, inputs: Sequence[Tensor], steps: Sequence[Step], outputs: Sequence[Tensor]
    ) -> None:
        self.inputs, self.steps, self.outputs = inputs, steps, outputs
        slots = {tensor: slot for slot, tensor in enumerate(inputs)}
        self._rest: list[Any] = []  # the slots after the inputs', with constants filled in

        def slot(tensor: Tensor) -> int:
            if tensor not in slots:
                slots[tensor] = len(inputs) + len(self._rest)
                self._rest.append(tensor.value)
            return slots[tensor]

        last_use = {t: i for i, step in enumerate(steps) for t in (*step.inputs, *step.outputs)}
        freed: list[list[int]] = [[] for _ in steps]
        for tensor in last_use.keys() - set(outputs):
            if not tensor.is_constant:
                freed[last_use[tensor]].append(slot(tensor))
        self._program = [
            (step.run, list(map(slot, step.inputs)), list(map(slot, step.outputs)), dead)
            for step, dead in zip(steps, freed, strict=True)
        ]
        self._outputs = list(map(slot, outputs))

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        values = [*inputs, *self._rest]
        call = limits.cancellation.get()
        for run, sources, targets, dead in self._program:
            if call and call.requested:
                limits.check_deadline()
            for target, value in zip(targets, run(*[values[i] for i in sources]), strict=False):
                values[target] = value
            for slot in dead:
                values[slot] = None
        return [values[slot] for slot in self._outputs]
