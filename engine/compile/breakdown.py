"""Where a signature's ops run, and where its time goes."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.frontends.savedmodel.core_ops import kernel_for
from engine.ir.graph import Tensor
from engine.runtime.plan import Plan, Step
from engine.runtime.signature import Tensors


@dataclass(frozen=True)
class StepTime:
    backend: str
    name: str  # of its last node
    ops: Counter[str]
    inner_backends: list[str]  # those of a loop's body, or of a conditional's branches
    seconds: float


def ops_by_backend(plan: Plan) -> dict[str, Counter[str]]:
    """Those in loops and branches count once."""
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for step in every_step(plan):
        found[step.backend] += _ops(step)
    return dict(sorted(found.items()))


def time_steps(plan: Plan, inputs: Tensors, calls: int) -> list[StepTime]:
    """The median time of each step, in the order in which they run."""
    seconds = np.zeros((calls, len(plan.steps)))
    for call in seconds:
        values: dict[Tensor, Any] = {}
        for position, step in enumerate(plan.steps):
            arguments = [
                t.value if t.is_constant else values[t] if t in values else inputs[t.node.name]
                for t in step.inputs
            ]
            with np.errstate(all="ignore"):
                started = time.perf_counter()
                results = step.run(*arguments)
                call[position] = time.perf_counter() - started
            values.update(zip(step.outputs, results, strict=False))
    return [
        StepTime(
            step.backend,
            step.nodes[-1].name,
            _ops(step),
            sorted({backend for plan in step.subplans for backend in ops_by_backend(plan)}),
            median,
        )
        for step, median in zip(plan.steps, np.median(seconds, 0).tolist(), strict=True)
    ]


def _ops(step: Step) -> Counter[str]:
    """Under the model's own names, unless a rewrite has made them something else."""
    return Counter(n.source if kernel_for(n.source) is n.definition else n.op for n in step.nodes)


def every_step(plan: Plan) -> Iterator[Step]:
    for step in plan.steps:
        yield step
        for subplan in step.subplans:
            yield from every_step(subplan)
