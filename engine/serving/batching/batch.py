"""Runs one batch: expire, join, compute, split. A request that fails does so alone."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from engine import limits
from engine.errors import Cancelled, DeadlineExceeded, EngineError, ResourceExhausted
from engine.runtime.signature import Signature, Tensors
from engine.serving.batching.request import Request
from engine.serving.batching.timeline import BatchTime

log = logging.getLogger(__name__)
Outcome = tuple[Request, Tensors | EngineError]


@dataclass(frozen=True, slots=True)
class BatchReport:
    """One successful call of the model."""

    rows: int
    padding: int  # rows added to reach an allowed batch size
    queue_seconds: Sequence[float]  # of each request
    compute_seconds: float


class _NotRowWise(EngineError):
    """An output cannot be cut back into each request's rows."""


def run_batch(
    signature: Signature,
    requests: Sequence[Request],
    padded_size: Callable[[int], int],
    report: Callable[[Request, BatchReport], None],
    on_worker: bool = False,
) -> list[Outcome]:
    started = time.monotonic()
    live = [r for r in requests if r.deadline > started and not r.future.done()]
    outcomes: list[Outcome] = []
    if len(live) < len(requests):
        expired = DeadlineExceeded("The request's deadline passed before it could run.")
        outcomes += [(request, expired) for request in requests if request not in live]
    if not live:
        return outcomes
    rows = sum(request.rows for request in live)
    padding = 0 if live[0].group is None else padded_size(rows) - rows
    timed = _timed(live, rows, started)
    try:
        compute = _compute_until_abandoned if on_worker else _compute
        results = compute(signature, live, rows, padding)
    except Exception as error:
        if timed:
            timed.end = time.monotonic()
        if len(live) == 1 and not padding:
            return [*outcomes, (live[0], _as_engine_error(error, signature))]
        step = 1 if isinstance(error, _NotRowWise) else (len(live) + 1) // 2
        for start in range(0, len(live), step):
            outcomes += run_batch(signature, live[start : start + step], int, report, on_worker)
        return outcomes
    waits, ended = [started - request.arrival for request in live], time.monotonic()
    if timed:
        timed.end = ended
    report(live[0], BatchReport(rows, padding, waits, ended - started))
    return [*outcomes, *zip(live, results, strict=True)]


def try_batch(
    signature: Signature,
    requests: Sequence[Request],
    report: Callable[[Request, BatchReport], None],
) -> list[Tensors] | None:
    """For a signature that can try briefly. None if it gives up, for whatever reason."""
    assert signature.try_briefly
    started, first = time.monotonic(), requests[0]
    inputs = first.inputs if len(requests) == 1 else _joined(signature, requests, 0)
    if (arrays := signature.try_briefly(*[inputs[alias] for alias in signature.inputs])) is None:
        return None
    outputs = dict(zip(signature.outputs, arrays, strict=True))
    if first.outputs:
        outputs = {alias: outputs[alias] for alias in first.outputs}
    rows, waits = sum([r.rows for r in requests]), [started - r.arrival for r in requests]
    ended = time.monotonic()
    if timed := _timed(requests, rows, started):
        timed.end = ended
    report(first, BatchReport(rows, 0, waits, ended - started))
    return [outputs] if len(requests) == 1 else _split(outputs, requests)


def _timed(requests: Sequence[Request], rows: int, started: float) -> BatchTime | None:
    """Enters the batch in the requests' timelines. None if they have none."""
    timed = None
    for request in requests:
        if request.batch_times is not None:
            timed = timed or BatchTime(rows, started)
            request.batch_times.append(timed)
    return timed


def _compute_until_abandoned(
    signature: Signature, requests: list[Request], rows: int, padding: int
) -> list[Tensors]:
    cancellation = limits.Cancellation()
    token, batch = limits.cancellation.set(cancellation), (cancellation, requests)
    for request in requests:
        request.batch = batch
    try:
        if any(request.future.done() for request in requests):  # just before it could say so
            raise Cancelled("The request was cancelled.")
        return _compute(signature, requests, rows, padding)
    finally:
        limits.cancellation.reset(token)
        for request in requests:
            request.batch = None


def _compute(
    signature: Signature, requests: list[Request], rows: int, padding: int
) -> list[Tensors]:
    first = requests[0]
    token = limits.deadline.set(min(request.deadline for request in requests))
    try:
        if len(requests) == 1 and not padding:
            return [signature.run(first.inputs, first.outputs)]
        outputs = signature.run(_joined(signature, requests, padding), first.outputs)
    finally:
        limits.deadline.reset(token)
    if any(array.shape[:1] != (rows + padding,) for array in outputs.values()):
        raise _NotRowWise
    return _split(outputs, requests)


def _joined(signature: Signature, requests: Sequence[Request], padding: int) -> Tensors:
    return {
        alias: signature.join([r.inputs[alias] for r in requests] + [last[:1]] * padding)
        for alias, last in requests[-1].inputs.items()
    }


def _split(outputs: Tensors, requests: Sequence[Request]) -> list[Tensors]:
    results, start = [], 0
    for request in requests:
        stop = start + request.rows
        results.append({alias: array[start:stop] for alias, array in outputs.items()})
        start = stop
    return results


def _as_engine_error(error: Exception, signature: Signature) -> EngineError:
    if isinstance(error, EngineError):
        return error
    if isinstance(error, MemoryError):
        return ResourceExhausted("The server ran out of memory.")
    log.error("Signature %r failed", signature.name, exc_info=error)
    return EngineError(f"Internal error ({type(error).__name__}); the server's log has details.")
