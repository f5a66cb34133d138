"""The way into a signature that has regions on a GPU.

If its rows are proven independent, a program serves more than its own size: a batch is padded, or
cut into pieces, to fit the programs that are ready.
"""

import time
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np

from engine.backends.cuda.errors import DeviceFull, Unprepared
from engine.backends.cuda.parts import Input, Parts, joined
from engine.backends.cuda.preparer import PREPARER
from engine.backends.cuda.program_cache import CACHED_PROGRAMS
from engine.backends.cuda.region import RETRY_SECONDS, Region
from engine.backends.cuda.route import Call, Route
from engine.dtypes import Array
from engine.errors import EngineError, InvalidInput
from engine.ir.graph import Tensor
from engine.ir.op import Runner
from engine.limits import check_allocation
from engine.ops.context import is_rehearsal
from engine.runtime.plan import Plan

USUAL_ROWS = (1, 2, 4, 8, 16, 32, 64)
_LOAD_SECONDS = 60.0  # after which no further size is begun
_SAMPLED_FORMS, _SAMPLED_ROWS = 4, 3
_FEW_ROWS = 8  # more would take the CPU longer than a program takes to make


def bucket(rows: int) -> int:
    """The next of 1, 2, 3, 4, 6, 8, 12, 16, 24..., so that a few graphs serve every batch."""
    step = 1 << max(rows.bit_length() - 2, 0)
    return rows + -rows % step


@dataclass
class _Sizes:
    """The row counts that have been tried, for one set of trailing shapes."""

    on_gpu: frozenset[int] = frozenset()
    on_cpu: frozenset[int] = frozenset()
    next_try: dict[int, float] = field(default_factory=dict)


class Batches:
    def __init__(self, plan: Plan, route: Route, has_independent_rows: bool) -> None:
        self._plan, self._route, self._has_independent_rows = plan, route, has_independent_rows
        self.cpu_plan: Runner | None = None  # a quicker way for the sizes that no region wants
        self._sizes = lru_cache(CACHED_PROGRAMS)(lambda _form: _Sizes())
        self._samples: dict[Hashable, list[Array]] = {}
        on_host = [step for step in plan.steps if not isinstance(step.run, Region)]
        read_on_host = {*plan.outputs, *(tensor for step in on_host for tensor in step.inputs)}
        self._must_join = [tensor in read_on_host for tensor in plan.inputs]
        self._last = set(plan.outputs) - {tensor for step in plan.steps for tensor in step.inputs}

    @staticmethod
    def join(arrays: Sequence[Array]) -> Any:
        """Puts the joining off, until the rows can go straight into pinned memory."""
        return Parts(arrays)

    def __call__(self, *inputs: Input) -> Sequence[Array]:
        return self._answer(inputs, ())

    def selecting(self, inputs: Sequence[Input], positions: Sequence[int]) -> Sequence[Array]:
        """The other outputs stay on the device."""
        wanted = {self._plan.outputs[position] for position in positions}
        results = self._answer(inputs, self._last - wanted)
        return [results[position] for position in positions]

    def start_serving(self) -> None:
        """Prepare the usual sizes of the inputs seen so far, the latest first."""
        if self._route.is_serving:  # under another name
            return
        give_up, prepared = time.monotonic() + _LOAD_SECONDS, []
        for form, sample in reversed(self._samples.items()):
            for rows in USUAL_ROWS:
                if time.monotonic() > give_up or not self._route.live_gpus():
                    break
                job = partial(self._prepare, self._sizes(form), sample, rows)
                with suppress(EngineError), np.errstate(all="ignore"):
                    job()
                    prepared += [job] * (rows in self._sizes(form).on_gpu)
        for job in prepared:  # a stream drops its graphs when its arena grows
            with suppress(EngineError), np.errstate(all="ignore"):
                job()
        self._samples.clear()
        self._route.is_serving = True

    def _answer(self, inputs: Sequence[Input], unwanted: Collection[Tensor]) -> Sequence[Array]:
        counts = {len(x) for x in inputs} if self._has_independent_rows else set()
        rows = counts.pop() if len(counts) == 1 else 0
        if not rows or not self._route.live_gpus():
            return self._run(inputs, Call(unwanted=unwanted))
        form = tuple(x.shape[1:] for x in inputs)
        if not self._route.is_serving:
            self._keep_sample(form, inputs)
        try:
            return self._fitted(self._sizes(form), inputs, rows, unwanted)
        except InvalidInput:  # an error must speak of the real batch
            return self._on_cpu(inputs)

    def _keep_sample(self, form: Hashable, inputs: Sequence[Input]) -> None:
        """Of made-up inputs only the first, since their lengths mean nothing."""
        is_full = len(self._samples) >= (1 if is_rehearsal.get() else _SAMPLED_FORMS)
        if form not in self._samples and not is_full:
            self._samples[form] = [np.array(x[:_SAMPLED_ROWS]) for x in inputs]

    def _fitted(
        self, sizes: _Sizes, inputs: Sequence[Input], rows: int, unwanted: Collection[Tensor]
    ) -> Sequence[Array]:
        size = bucket(rows)
        if self._route.is_serving and size not in sizes.on_gpu:
            if size in sizes.on_cpu:
                return self._on_cpu(inputs)
            try:
                if self._route.programs and not any(2 * each >= rows for each in sizes.on_gpu):
                    with suppress(Unprepared, DeviceFull):
                        call = Call(splits=True, needs_programs=True, unwanted=unwanted)
                        return self._padded(inputs, rows, size, call)
            finally:  # not before: it would do the same work, and compete for the GIL
                self._ask_for(sizes, inputs, size)
            if not (sizes.on_gpu or sizes.on_cpu) and rows > _FEW_ROWS:
                with suppress(DeviceFull):
                    self._prepare(sizes, [np.array(x[:_FEW_ROWS]) for x in inputs], _FEW_ROWS)
            if not (ready := sizes.on_gpu):
                results = self._on_cpu(inputs)
                self._route.placement.fell_back("preparing", "a new shape has no program yet")
                return results
            size = min((each for each in ready if each >= rows), default=max(ready))
        if size >= rows:
            try:
                return self._padded(inputs, rows, size, Call(splits=rows > 1, unwanted=unwanted))
            except DeviceFull:
                size = 1 << (rows - 1).bit_length() - 1
        pieces: list[Sequence[Array]] = []
        for start in range(0, rows, size):
            count = min(size, rows - start)
            piece = self._fitted(sizes, [x[start : start + count] for x in inputs], count, unwanted)
            if not pieces:
                for output in piece:
                    check_allocation((rows, *output.shape[1:]), output.dtype)
            pieces.append(piece)
        return [np.concatenate(output) for output in zip(*pieces, strict=True)]

    def _padded(self, inputs: Sequence[Input], rows: int, size: int, call: Call) -> list[Array]:
        padded = inputs if size == rows else [Parts([x]).padded(size) for x in inputs]
        return [output[:rows] for output in self._run(padded, call)]

    def _ask_for(self, sizes: _Sizes, inputs: Sequence[Input], size: int) -> None:
        name = (id(sizes), size)
        if sizes.next_try.get(size, 0) < time.monotonic() and PREPARER.admit(name):
            PREPARER.start(name, partial(self._prepare, sizes, list(map(np.array, inputs)), size))

    def _prepare(self, sizes: _Sizes, sample: Sequence[Array], size: int) -> None:
        call, inputs = Call(splits=True, prepares=True), []
        for array in sample:
            inputs.append(array.take(np.arange(size) % len(array), 0))
        try:
            self._run(inputs, call)
        except DeviceFull:
            sizes.next_try[size] = time.monotonic() + RETRY_SECONDS
            raise
        if call.used_gpu:  # any other region looks after itself
            sizes.on_gpu |= {size}
        elif not call.is_unsettled:
            sizes.on_cpu |= {size}

    def _on_cpu(self, inputs: Sequence[Input]) -> Sequence[Array]:
        if self.cpu_plan:
            return self.cpu_plan(*map(joined, inputs))
        return self._run(inputs, Call(stays_on_cpu=True))

    def _run(self, inputs: Sequence[Input], call: Call) -> Sequence[Array]:
        given = [joined(x) if must else x for x, must in zip(inputs, self._must_join, strict=True)]
        with call.running():
            return self._plan(*given)
