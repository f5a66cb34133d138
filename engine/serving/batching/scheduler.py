"""The way into one signature of one loaded version."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np

from engine.dtypes import DType
from engine.errors import EngineError, InvalidInput, Unavailable
from engine.runtime.signature import Signature, Tensors
from engine.serving.batching.adaptive_queue import AdaptiveQueue
from engine.serving.batching.batch import BatchReport, Outcome, run_batch, try_batch
from engine.serving.batching.cost import MAX_ROWS, CostModel
from engine.serving.batching.expiry import Expiry
from engine.serving.batching.fixed_queue import BatchingParameters, FixedQueue
from engine.serving.batching.pool import WorkerPool
from engine.serving.batching.request import Queue, QueueLimits, Request
from engine.serving.batching.splitting import Splitting
from engine.serving.batching.timeline import Timeline

_TIMED_GROUPS = 64
_KNOWN_FORMS = 256
_MOST_WASTED_SHARE = 0.02  # of the event loop's time, on brief tries that fail
_Form = tuple[tuple[str, DType, tuple[int, ...]], ...]  # each input's name, dtype and shape


class SignatureScheduler:
    """Used from one event loop.

    Without `parameters`, requests are joined only where the graph proves that rows are
    independent. With them, that is the operator's word, and their sizes and wait apply.
    Without them, one request's rows may also be shared out among up to `cores` workers.
    `observer` is called on whichever thread ran the batch.
    """

    def __init__(
        self,
        signature: Signature,
        pool: WorkerPool,
        *,
        parameters: BatchingParameters | None = None,
        batching: bool = True,
        cores: int = 1,
        limits: QueueLimits = QueueLimits(),  # noqa: B008 (frozen)
        observer: Callable[[BatchReport], None] | None = None,
    ) -> None:
        self.signature = signature
        self.in_flight = 0
        self._pool, self._observer = pool, observer
        self._costs = lru_cache(_TIMED_GROUPS)(lambda _group: CostModel())
        self._queue: Queue
        if parameters is None:
            self._queue = AdaptiveQueue(limits, self._costs)
            self._joins = batching and signature.unbatchable_reason is None
        else:
            self._queue = FixedQueue(parameters, limits)
            # A batch that fails is run again in parts, which must not repeat a write.
            self._joins = batching and signature.has_row_outputs and not signature.stateful
        # The most rows that it joins, or 0 if it does not batch.
        self.max_batch_size = self._joins * (parameters.batch_size if parameters else MAX_ROWS)
        self._may_inline = parameters is None and bool(
            signature.cost_follows_shapes or signature.try_briefly
        )
        self._cores = min(cores, pool.workers) if parameters is None else 1
        self._splitting = lru_cache(_TIMED_GROUPS)(lambda _group, _size, cores: Splitting(cores))
        self._inline: dict[Hashable, list[Request]] = {}
        self._next_try = 0.0
        self._expiry = Expiry()
        # Not a method: with a cycle, an unloaded version would wait for a collection.
        self._classify = lru_cache(_KNOWN_FORMS)(
            partial(_rows_and_group, signature, self._joins, parameters is not None)
        )

    async def run(
        self,
        inputs: Tensors,
        outputs: Sequence[str] = (),
        deadline: float = math.inf,
        timeline: Timeline | None = None,
    ) -> Tensors:
        """Answer one request by `deadline`, on time.monotonic's clock. Cancelling abandons it."""
        if self.signature.defaults:
            inputs = {**self.signature.defaults, **inputs}
        outputs, loop = tuple(outputs), asyncio.get_running_loop()
        form = tuple([(alias, array.dtype, array.shape) for alias, array in inputs.items()])
        rows, group = self._classify(form, outputs)
        times = timeline.begin("queue") if timeline else None
        request = Request(
            inputs, outputs, rows, group, time.monotonic(), deadline, loop.create_future(), times
        )
        self.in_flight += 1
        is_alone = self._pool.concurrency.enter(request.arrival)
        try:
            if self._may_inline and group is not None and self._is_quick(request, is_alone):
                if not self._inline:
                    loop.call_soon(self._run_inline)
                self._inline.setdefault(group, []).append(request)
                return await request.future
            if rows > 1 and group is not None and (cores := self._cores // self.in_flight) > 1:
                splitting = self._splitting(group, rows.bit_length(), cores)
                request.wanted_pieces = splitting.pieces(rows)
                results = await self._submit(request)
                splitting.record(rows, request.wanted_pieces, time.monotonic() - request.arrival)
                return results
            return await self._submit(request)
        finally:
            self.in_flight -= 1
            self._pool.concurrency.leave()
            self._expiry.discard(request)
            request.abandon()

    def _is_quick(self, request: Request, is_alone: bool) -> bool:
        """With nobody else to serve, the event loop can be spared for a little longer."""
        costs = self._costs(request.group)
        return request.rows <= (costs.short_rows if is_alone else costs.tiny_rows)

    def _submit(self, request: Request) -> Awaitable[Tensors]:
        pieces = self._pool.put(self._queue, request, self._work)
        if len(pieces) > 1:
            return self._rejoin(request, pieces)
        self._expiry.add(request)
        return request.future

    def _run_inline(self) -> None:
        """Answer, on the event loop, the quick requests that arrived in its last turn."""
        gathered, self._inline = self._inline, {}
        for group, requests in gathered.items():
            if sum([request.rows for request in requests]) <= self._costs(group).short_rows:
                if brief := self._try_briefly(requests):
                    _settle(list(zip(requests, brief, strict=True)))
                    continue
                if self.signature.cost_follows_shapes:
                    _settle(run_batch(self.signature, requests, int, self._report))
                    continue
            for request in requests:
                try:
                    self._submit(request)
                except Unavailable as error:
                    _settle([(request, error)])

    def _try_briefly(self, requests: list[Request]) -> list[Tensors] | None:
        """A try that fails has cost the event loop its time, so the next ones are left out."""
        now = time.monotonic()
        if not self.signature.try_briefly or now < self._next_try:
            return None
        if any(request.deadline <= now for request in requests):
            return None
        if (results := try_batch(self.signature, requests, self._report)) is None:
            ended = time.monotonic()
            self._next_try = ended + (ended - now) / _MOST_WASTED_SHARE
        return results

    async def _rejoin(self, request: Request, pieces: list[Request]) -> Tensors:
        for piece in pieces:
            self._expiry.add(piece)
        try:
            parts = await asyncio.gather(*(piece.future for piece in pieces))
        except InvalidInput:
            if request.wanted_pieces == 1:  # the operator's sizes hold even now
                raise
            parts = []  # the message counts rows from the start of its piece
        finally:
            for piece in pieces:
                piece.future.cancel()
                self._expiry.discard(piece)
                piece.abandon()
        if parts and _are_rows(parts, pieces):
            return {alias: np.concatenate([part[alias] for part in parts]) for alias in parts[0]}
        request.group, request.wanted_pieces = None, 1
        return await self._submit(request)

    def _work(self, requests: list[Request]) -> None:
        padded_size = self._queue.padded_size
        outcomes = run_batch(self.signature, requests, padded_size, self._report, on_worker=True)
        with suppress(RuntimeError):  # the loop has closed: nobody is waiting
            requests[0].future.get_loop().call_soon_threadsafe(_settle, outcomes)

    def _report(self, first: Request, report: BatchReport) -> None:
        if first.group is not None:
            backlog = self.in_flight > len(report.queue_seconds)
            self._costs(first.group).record(report.rows, report.compute_seconds, backlog)
        if self._observer:
            self._observer(report)


def _rows_and_group(
    signature: Signature, joins: bool, trusts_rows: bool, form: _Form, outputs: tuple[str, ...]
) -> tuple[int, Hashable | None]:
    """Also checks the request."""
    blanks = {a: np.broadcast_to(np.empty((), dtype), shape) for a, dtype, shape in form}
    signature.check(blanks, outputs)
    shapes = [blanks[alias].shape for alias in signature.inputs]
    counts = {shape[0] if shape else 0 for shape in shapes}
    rows = counts.pop() if len(counts) == 1 else 0
    if rows and joins and (trusts_rows or signature.admits(blanks)):
        return rows, (outputs, *[shape[1:] for shape in shapes])
    return rows or 1, None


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
