"""Runs copies of requests on a shadow, in time that real requests leave over."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import Context
from time import monotonic, thread_time
from typing import NamedTuple

from app.errors import describe
from app.rollouts.copies import Replay, RequestCopy
from app.service import Service
from engine import limits
from engine.compile.comparison import compare
from engine.errors import Cancelled, Unavailable
from engine.runtime.signature import Tensors
from engine.runtime.tolerance import DEFAULT_TOLERANCE
from engine.serving.routing import Servable
from engine.system.priority import give_way_to_requests
from engine.system.threads import ElasticExecutor

log = logging.getLogger(__name__)
_MOST_WAITING, _MOST_WAITING_BYTES = 256, 64 << 20
_LONGEST_WAIT_SECONDS, _LONGEST_RUN_SECONDS = 5.0, 30.0
_LOOK_SECONDS = 0.005
_BUSY_SHARE, _WINDOW_SECONDS = 0.5, 0.05  # of the event loop's time, and of the workers
_QUIET_LOG_SECONDS = 60.0
_HUGE = 1e30  # an infinite difference would spoil the histogram's sum for good


class Answered(NamedTuple):
    model: str
    shadow: int
    signature: str
    copy: RequestCopy
    outputs: list[Tensors]  # of each signature that ran
    seconds: float  # that they waited and ran
    at: float

    @property
    def nbytes(self) -> int:
        return len(self.copy.body) + sum([a.nbytes for o in self.outputs for a in o.values()])


class _Verdict(NamedTuple):
    outcome: str
    seconds: float = 0.0
    difference: float = 0.0
    cause: str = ""


class Shadows:
    """One process's. It runs one copy at a time, on a thread of its own."""

    pass_on: Callable[[Answered], Awaitable[None]]  # to the first process, in the others

    def __init__(self, service: Service) -> None:
        self._service, self._metrics = service, service.metrics
        self._waiting, self._waiting_bytes = deque[Answered](), 0
        self._thread = ElasticExecutor(1, "shadow", give_way_to_requests)
        self._task: asyncio.Task[None] | None = None
        self._window, self._is_loop_busy = (monotonic(), thread_time()), False
        self._next_log: dict[str, float] = {}  # by model

    def offer(self, answered: Answered, is_stateful: bool = False) -> None:
        nbytes = answered.nbytes
        is_full = self._waiting_bytes + nbytes > _MOST_WAITING_BYTES
        if is_stateful or is_full or len(self._waiting) >= _MOST_WAITING:
            self._count(answered, _Verdict("skipped"))
            return
        self._waiting.append(answered)
        self._waiting_bytes += nbytes
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while self._waiting:
            answered = self._waiting[0]
            shadow = self._shadow_for(answered)
            if not shadow or shadow.is_dormant or monotonic() > answered.at + _LONGEST_WAIT_SECONDS:
                self._count(answered, _Verdict("skipped"))
            elif self._is_loaded():
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            elif shadow.is_remote:
                with suppress(Unavailable):
                    await self.pass_on(answered)
            elif not await self._try(answered, shadow):
                continue
            self._waiting_bytes -= self._waiting.popleft().nbytes

    def _shadow_for(self, answered: Answered) -> Servable | None:
        shadow = self._service.router.routes(answered.model).shadow
        return shadow if shadow and shadow.version == answered.shadow else None

    def _is_loaded(self) -> bool:
        (started, used), now, pool = self._window, monotonic(), self._service.pool
        if now > started + _WINDOW_SECONDS:
            self._window = now, thread_time()
            self._is_loop_busy = self._window[1] - used > _BUSY_SHARE * (now - started)
        return self._is_loop_busy or pool.busy >= _BUSY_SHARE * pool.workers

    async def _try(self, answered: Answered, shadow: Servable) -> bool:
        """False if it had to give way to real requests."""
        cancellation, context = limits.Cancellation(), Context()
        context.run(limits.cancellation.set, cancellation)
        context.run(limits.deadline.set, monotonic() + _LONGEST_RUN_SECONDS)
        shadow.leases += 1
        try:
            run = asyncio.get_running_loop().run_in_executor(
                self._thread, context.run, self._compare, answered, shadow
            )
            while not (await asyncio.wait([run], timeout=_LOOK_SECONDS))[0]:
                if self._is_loaded() or self._shadow_for(answered) is not shadow:
                    cancellation.request()
            if verdict := run.result():
                self._count(answered, verdict)
            return verdict is not None
        finally:
            shadow.release()

    def _compare(self, answered: Answered, shadow: Servable) -> _Verdict | None:
        try:
            replay = Replay(answered.copy, shadow, self._service.settings)
            if any(each.stateful for each in replay.signatures):
                return _Verdict("skipped")
            replay.decode()
            started, runs = monotonic(), replay.run()
            seconds = monotonic() - started
            replay.encode(runs)
            differences = [
                compare(run.outputs, outputs, DEFAULT_TOLERANCE)
                for run, outputs in zip(runs, answered.outputs, strict=True)
            ]
        except Cancelled:
            return None
        except Exception as error:
            return _Verdict("error", cause=describe(error)[1])
        outcome = "different" if any(each.fault for each in differences) else "same"
        return _Verdict(outcome, seconds, max(each.largest for each in differences))

    def _count(self, answered: Answered, verdict: _Verdict) -> None:
        metrics, name = self._metrics, answered.model
        if answered.shadow not in self._service.router.routes(name).available:
            return  # its series have been dropped
        labels = name, answered.shadow, answered.signature
        metrics.shadow_requests[*labels, verdict.outcome] += 1
        if verdict.outcome in ("same", "different"):
            metrics.shadow_difference[labels].observe(min(verdict.difference, _HUGE))
            metrics.shadow_seconds[*labels, "serving"].observe(answered.seconds)
            metrics.shadow_seconds[*labels, "shadow"].observe(verdict.seconds)
        if verdict.outcome == "error" and answered.at > self._next_log.get(name, 0):
            self._next_log[name] = answered.at + _QUIET_LOG_SECONDS
            log.warning("The shadow of %r failed a request: %s", name, verdict.cause)
