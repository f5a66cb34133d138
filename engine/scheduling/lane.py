"""The way into one signature of one loaded version."""

import asyncio
import math
import time
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from engine.errors import DeadlineExceeded, EngineError, Unavailable
from engine.model.signature import Signature, Tensors
from engine.scheduling.adaptive_queue import AdaptiveQueue
from engine.scheduling.batch import BatchReport, Outcome, run_batch
from engine.scheduling.cost import CostModel
from engine.scheduling.fixed_queue import BatchingParameters, FixedQueue
from engine.scheduling.pool import WorkerPool
from engine.scheduling.request import Queue, QueueLimits, Request

# Below this, a hop to a worker and back costs about as much as the model does.
_INLINE_SECONDS = 200e-6
_TIMED_GROUPS = 64


class Lane:
    """Used from one event loop.

    Without `parameters`, requests are joined only where the graph proves that rows are
    independent. With them, that is the operator's word, and their sizes and wait apply.
    `observer` is called on whichever thread ran the batch.
    """

    def __init__(
        self,
        signature: Signature,
        pool: WorkerPool,
        *,
        parameters: BatchingParameters | None = None,
        batching: bool = True,
        limits: QueueLimits = QueueLimits(),  # noqa: B008 (frozen)
        observer: Callable[[BatchReport], None] | None = None,
    ) -> None:
        self.signature = signature
        self.in_flight = 0
        self._pool, self._observer = pool, observer
        costs = self._costs = lru_cache(_TIMED_GROUPS)(lambda _group: CostModel())
        self._queue: Queue
        if parameters is None:
            self._queue = AdaptiveQueue(limits, lambda group: costs(group).max_rows)
            self._joins = batching and signature.unbatchable_reason is None
        else:
            self._queue = FixedQueue(parameters, limits)
            # A batch that fails is run again in parts, which must not repeat a write.
            self._joins = batching and signature.has_row_outputs and not signature.stateful
        self._trusts_rows = parameters is not None
        self._may_inline = parameters is None and signature.cost_follows_shapes
        self._inline: dict[Hashable, list[Request]] = {}

    async def run(
        self, inputs: Tensors, outputs: Sequence[str] = (), deadline: float = math.inf
    ) -> Tensors:
        """Answer one request by `deadline`, on time.monotonic's clock. Cancelling abandons it."""
        inputs = self.signature.check(inputs, outputs)
        loop = asyncio.get_running_loop()
        rows, group = self._group(inputs, tuple(outputs))
        request = Request(
            inputs, tuple(outputs), rows, group, time.monotonic(), deadline, loop.create_future()
        )
        self.in_flight += 1
        try:
            if self._is_tiny(group, rows):
                if not self._inline:
                    loop.call_soon(self._run_inline)
                self._inline.setdefault(group, []).append(request)
                return await request.future
            return await self._run_queued(request, loop)
        finally:
            self.in_flight -= 1

    def _group(self, inputs: Tensors, outputs: tuple[str, ...]) -> tuple[int, Hashable | None]:
        shapes = [inputs[alias].shape for alias in self.signature.inputs]
        counts = {shape[0] if shape else 0 for shape in shapes}
        rows = counts.pop() if len(counts) == 1 else 0
        if rows and self._joins and (self._trusts_rows or self.signature.admits(inputs)):
            return rows, (outputs, *[shape[1:] for shape in shapes])
        return rows or 1, None

    def _is_tiny(self, group: Hashable | None, rows: int) -> bool:
        return (
            self._may_inline
            and group is not None
            and self._costs(group).seconds(rows) < _INLINE_SECONDS
        )

    def _run_inline(self) -> None:
        """Answer, on the event loop, the tiny requests that arrived in its last turn."""
        gathered, self._inline = self._inline, {}
        for group, requests in gathered.items():
            if self._costs(group).seconds(sum(r.rows for r in requests)) < 4 * _INLINE_SECONDS:
                _settle(run_batch(self.signature, requests, int, self._report))
                continue
            for request in requests:
                try:
                    self._pool.put(self._queue, request, self._work)
                except Unavailable as error:
                    _settle([(request, error)])

    async def _run_queued(self, request: Request, loop: asyncio.AbstractEventLoop) -> Tensors:
        pieces = self._pool.put(self._queue, request, self._work)
        timer = None
        if request.deadline != math.inf:
            timer = loop.call_later(request.deadline - request.arrival, _expire, pieces)
        try:
            if len(pieces) == 1:
                return await request.future
            parts = await asyncio.gather(*(piece.future for piece in pieces))
            if _are_rows(parts, pieces):
                return {a: np.concatenate([part[a] for part in parts]) for a in parts[0]}
        finally:
            if timer:
                timer.cancel()
            for piece in pieces:
                piece.future.cancel()
        request.group = None
        return await self._run_queued(request, loop)

    def _work(self, requests: list[Request]) -> None:
        outcomes = run_batch(self.signature, requests, self._queue.padded_size, self._report)
        with suppress(RuntimeError):  # the loop has closed: nobody is waiting
            requests[0].future.get_loop().call_soon_threadsafe(_settle, outcomes)

    def _report(self, first: Request, report: BatchReport) -> None:
        if first.group is not None:
            self._costs(first.group).record(report.rows, report.compute_seconds)
        if self._observer:
            self._observer(report)


def _are_rows(parts: Sequence[Tensors], pieces: Sequence[Request]) -> bool:
    return all(
        array.shape[:1] == (piece.rows,) and array.shape[1:] == parts[0][alias].shape[1:]
        for part, piece in zip(parts, pieces, strict=True)
        for alias, array in part.items()
    )


def _settle(outcomes: Sequence[Outcome]) -> None:
    for request, outcome in outcomes:
        if request.future.done():
            continue
        if isinstance(outcome, EngineError):
            request.future.set_exception(outcome)
        else:
            request.future.set_result(outcome)


def _expire(requests: Sequence[Request]) -> None:
    error = DeadlineExceeded("The request's deadline passed before the model answered.")
    _settle([(request, error) for request in requests])
