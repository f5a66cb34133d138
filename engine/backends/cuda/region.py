"""Runs one region on a GPU, and decides when the CPU must take over.

No trace answers a call before one of its programs has given the CPU's answer. A server then uses
it for other sizes at once, and checks each of those programs afterwards.
"""

import math
import threading
import time
import weakref
import zlib
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial

import numpy as np

from engine.backends.cuda import agreement
from engine.backends.cuda.errors import DeviceFull, PlanRefused, TooLarge, Unprepared
from engine.backends.cuda.gpu import Gpu, is_out_of_memory
from engine.backends.cuda.parts import Input, joined
from engine.backends.cuda.preparer import PREPARER
from engine.backends.cuda.program import Checks, Program
from engine.backends.cuda.program_cache import Candidate, Checked, Entry, ProgramCache, Refusal
from engine.backends.cuda.route import Call, Route, current_call
from engine.backends.cuda.stream import Stream
from engine.backends.cuda.tracing import Tracer
from engine.dtypes import Array
from engine.errors import NUMPY_REFUSALS, InvalidInput
from engine.ir.decline import Decline
from engine.ir.graph import Graph
from engine.ir.op import Runner

RETRY_SECONDS = 10.0  # after a failure; each try for memory empties the caches of all models
CHECKS = 3  # on different inputs: one may tip an ArgMax, or be badly conditioned
_MAX_DRIFT = 0.25  # more is no rounding, but a broken kernel or an overflow
_TIMED_RUNS = 3


class _NoProgram(Exception):
    """The rules do not take these shapes."""


_BAD_VALUES = Refusal(
    "inputs", "the GPU would divide, convert or index some value differently", until=0
)
_UNCHECKED = Refusal("preparing", "a new shape has no checked program yet", until=0)
_NO_GPU_LEFT = Refusal("gpu_lost", "no GPU is left")


class Region:
    def __init__(self, graph: Graph, fallback: Runner, route: Route) -> None:
        self._outputs, self._fallback, self._route = graph.outputs, fallback, route
        self._tracer = self._exact_tracer = Tracer(graph, route.precision)
        if route.precision != "float32":
            self._exact_tracer = Tracer(graph, "float32")
        halves = any(dtype == np.float16 for node in graph.nodes for dtype in node.dtypes)
        self._tolerance = agreement.HALF_TOLERANCE if halves else agreement.FLOAT32_TOLERANCE
        self._cache = ProgramCache(len(route.gpus))
        self._has_passed = False
        self._preparing = threading.Lock()
        route.regions += 1
        for gpu in route.gpus:  # another model may hold on to an arena that grew for this one
            weakref.finalize(self, gpu.trim).atexit = False

    def __call__(self, *inputs: Input) -> Sequence[Array]:
        route, call = self._route, current_call.get() or Call()
        if call.stays_on_cpu or not route.open:
            return self._fallback(*map(joined, inputs))
        steering = (joined(inputs[i]).tobytes() for i in self._tracer.steering)
        key = (*(x.shape for x in inputs), *steering)
        if call.prepares or not route.is_serving:
            return self._prepare_and_answer(key, list(map(joined, inputs)), call)
        outcome = self._on_least_loaded(key, inputs, call)
        if call.needs_programs:
            if outcome is _UNCHECKED:
                raise Unprepared
        elif self._lacking(key) and PREPARER.admit(name := (id(self), key)):
            PREPARER.start(name, partial(self._prepare_alone, list(map(np.array, inputs))))
        if isinstance(outcome, Refusal):
            return self._on_cpu(outcome, lambda: self._fallback(*map(joined, inputs)), call)
        return outcome

    def _prepare_alone(self, inputs: Sequence[Array]) -> None:
        with Call(splits=True, prepares=True).running():
            self(*inputs)

    def _prepare_and_answer(
        self, key: Hashable, inputs: Sequence[Array], call: Call
    ) -> Sequence[Array]:
        answers: list[Sequence[Array]] = []

        def on_cpu() -> Sequence[Array]:
            answers[:] = answers or [self._fallback(*inputs)]
            return answers[0]

        while True:
            refusal = self._prepare(key, inputs, on_cpu) if self._lacking(key) else None
            if not self._route.open:
                return on_cpu()
            outcome = self._on_least_loaded(key, inputs, call)
            if not isinstance(outcome, Refusal):
                return outcome
            # Unless a library has just taken back a plan, or another thread has got in between.
            if refusal or outcome is not _UNCHECKED:
                shown = refusal if refusal and outcome is _UNCHECKED else outcome
                return self._on_cpu(shown, on_cpu, call)

    def _on_least_loaded(
        self, key: Hashable, inputs: Sequence[Input], call: Call
    ) -> Sequence[Array] | Refusal:
        route, refusal = self._route, _NO_GPU_LEFT
        skipped = [i for i, tensor in enumerate(self._outputs) if tensor in call.unwanted]
        for gpu in sorted(route.live_gpus(), key=lambda gpu: gpu.load):
            try:
                entry = self._cache.recall(gpu, key) or self._resized(gpu, key, inputs, call)
                if isinstance(entry, Refusal):
                    refusal = entry
                    continue
                if not (entry and self._may_answer(entry, call)):
                    refusal = _UNCHECKED
                    continue
                for stream in gpu.streams if call.prepares else ():
                    with gpu.stream(stream):
                        stream.warm(entry.program, inputs)
                with gpu.stream() as stream:
                    results = stream.run(entry.program, inputs, skipped)
            except Exception as error:  # whatever it is, the CPU can answer
                refusal = self._failed(gpu, key, error)
                continue
            if results is None:
                return _BAD_VALUES
            call.used_gpu = True
            route.placement.gpu_calls += not call.prepares
            return results
        return refusal

    def _may_answer(self, entry: Candidate | Checked, call: Call) -> bool:
        if isinstance(entry, Checked):
            return True
        is_served = self._route.is_serving and not call.prepares
        return is_served and entry.program.checks.vouch and not entry.failed_on

    def _resized(
        self, gpu: Gpu, key: Hashable, inputs: Sequence[Input], call: Call
    ) -> Entry | None:
        if call.prepares or not self._tracer.has_checked_trace(gpu.index):
            return None
        with gpu.stream() as stream:
            program = self._tracer.replayed(stream, inputs, may_wait=False)
        return self._cache.offer(gpu, key, Candidate(program)) if program else None

    def _on_cpu(
        self, refusal: Refusal, on_cpu: Callable[[], Sequence[Array]], call: Call
    ) -> Sequence[Array]:
        call.is_unsettled |= refusal.until < math.inf
        if refusal.reason == "memory" and call.splits:
            self._route.placement.fell_back("memory", refusal.detail)
            raise DeviceFull
        results = on_cpu()  # a request that is bad anywhere is not counted
        if refusal.reason != "slower":  # which is counted once for each shape
            self._route.placement.fell_back(refusal.reason, refusal.detail)
        return results

    def _failed(self, gpu: Gpu, key: Hashable, error: Exception) -> Refusal:
        if gpu.retired:
            lost = Refusal("gpu_lost", f"{gpu.name} failed: {error}")
            if self._route.live_gpus():  # otherwise it is counted when the CPU answers
                self._route.placement.fell_back(lost.reason, lost.detail)
            return lost
        retry = time.monotonic() + RETRY_SECONDS
        refusal = Refusal("error", f"{type(error).__name__}: {error}", retry)
        if isinstance(error, PlanRefused):  # it is struck off, so the next trace takes another way
            refusal = _UNCHECKED
        elif isinstance(error, _NoProgram):
            refusal = Refusal("inputs", str(error))
        elif isinstance(error, TooLarge):
            refusal = Refusal("memory", str(error))
        elif is_out_of_memory(error):
            refusal = Refusal("memory", f"{gpu.name} is full: {error}", retry)
        self._cache.remember(gpu, key, refusal)
        return refusal

    def _lacking(self, key: Hashable) -> list[Gpu]:
        def lacks(entry: Entry | None) -> bool:
            return not isinstance(entry, Checked | Refusal) or entry.until < time.monotonic()

        return [gpu for gpu in self._route.live_gpus() if lacks(self._cache.recall(gpu, key))]

    def _prepare(
        self, key: Hashable, inputs: Sequence[Array], on_cpu: Callable[[], Sequence[Array]]
    ) -> Refusal | None:
        """Trace and check a program for each GPU that lacks one. Returns why one still does."""
        refusal = None
        try:
            with self._preparing:
                for gpu in self._lacking(key):
                    refusal = self._prepare_on(gpu, key, inputs, on_cpu) or refusal
                    if refusal and refusal.reason in ("error", "mismatch") and not self._has_passed:
                        self._close(refusal)
                        break
        finally:
            if self._route.precision.endswith("float16"):  # float32's weights triple the memory
                if self._route.is_serving:  # new shapes come in bursts
                    PREPARER.start_last((id(self),), self._forget_exact)
                else:
                    self._forget_exact()
        return refusal

    def _forget_exact(self) -> None:
        with self._preparing:
            self._exact_tracer.forget_weights()

    def _prepare_on(
        self,
        gpu: Gpu,
        key: Hashable,
        inputs: Sequence[Array],
        on_cpu: Callable[[], Sequence[Array]],
    ) -> Refusal | None:
        checksum = cache(lambda: hash(tuple(zlib.crc32(x.tobytes()) for x in inputs)))
        while True:
            entry = self._cache.recall(gpu, key)
            if isinstance(entry, Candidate) and entry.failed_on and checksum() in entry.failed_on:
                return _UNCHECKED
            try:
                with gpu.stream() as stream:
                    if not isinstance(entry, Candidate):
                        entry = Candidate(self._program(self._tracer, stream, inputs))
                        self._cache.remember(gpu, key, entry)
                    exact = served = stream.run(entry.program, inputs)
                    if served is not None and self._exact_tracer is not self._tracer:
                        exact = self._in_float32(stream, inputs)
                break
            except Exception as error:
                if (refusal := self._failed(gpu, key, error)) is not _UNCHECKED:
                    return refusal
        if exact is None or served is None:
            return _BAD_VALUES
        checks = entry.program.checks
        try:
            wanted = on_cpu()
        except InvalidInput as error:  # no rounding explains that
            self._distrust(checks, f"{gpu.name} answers what the CPU refuses: {error}")
            raise
        if fault := self._fault(exact, served, wanted):
            entry.failed_on.add(checksum())
            checks.doubts += 1  # or a wrong trace would get a free answer at each new size
            detail = f"{gpu.name} does not give the CPU's answer: {fault}"
            if max(checks.doubts, len(entry.failed_on)) >= CHECKS:
                self._distrust(checks, detail)
            if len(entry.failed_on) < CHECKS:
                self._route.doubts += 1
                return Refusal("preparing", f"{detail}. Other inputs will tell", until=0)
            self._cache.remember(gpu, key, refusal := Refusal("mismatch", detail))
            return refusal
        self._has_passed, checks.doubts = True, 0
        if self._route.only_if_faster and (slower := self._race(gpu, key, entry.program, inputs)):
            return slower
        checks.passed = True
        until = time.monotonic() + RETRY_SECONDS if entry.program.provisional else math.inf
        self._cache.remember(gpu, key, Checked(entry.program, until))
        self._route.programs += 1
        return None

    def _distrust(self, checks: Checks, detail: str) -> None:
        if checks.vouch and self._route.is_serving:
            self._route.placement.fell_back("mismatch", f"calls may have been affected: {detail}")
        checks.failed = True

    def _in_float32(self, stream: Stream, inputs: Sequence[Array]) -> list[Array] | None:
        """That program is not kept: it holds float32's weights."""
        return stream.run(self._program(self._exact_tracer, stream, inputs), inputs)

    def _program(self, tracer: Tracer, stream: Stream, inputs: Sequence[Array]) -> Program:
        try:
            return tracer.program(stream, inputs)
        except (Decline, InvalidInput, *NUMPY_REFUSALS) as error:
            raise _NoProgram(f"these shapes have no GPU program: {error}") from error
        except TooLarge:  # any request can cause that, so it must not cost the traces
            raise
        except Exception:
            self._tracer.forget_weights()  # half a model would only be in others' way
            raise

    def _fault(
        self, exact: Sequence[Array], served: Sequence[Array], wanted: Sequence[Array]
    ) -> str | None:
        fault = agreement.disagreement(exact, wanted, self._tolerance)
        if fault or served is exact:
            return fault and f"in float32, {fault}"
        precision, drift = self._route.precision, agreement.drift(served, exact)
        if drift > _MAX_DRIFT:
            return f"{precision} is off from float32 by {drift:.0%}"
        self._route.placement.drifted(precision, drift)
        return None

    def _race(
        self, gpu: Gpu, key: Hashable, program: Program, inputs: Sequence[Array]
    ) -> Refusal | None:
        try:
            with gpu.stream() as stream:
                stream.warm(program, inputs)
                run = partial(stream.run, program, inputs)
                on_gpu = min(_seconds(run) for _ in range(_TIMED_RUNS))
        except Exception as error:
            return self._failed(gpu, key, error)
        for _ in range(_TIMED_RUNS):
            if (on_cpu := _seconds(partial(self._fallback, *inputs))) > 10 * on_gpu:
                return None
            if on_cpu < on_gpu:
                break
        else:
            return None
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        detail = f"{shapes} took {on_cpu * 1e6:.0f} µs on the CPU, {on_gpu * 1e6:.0f} on the GPU"
        self._cache.remember(gpu, key, refusal := Refusal("slower", detail))
        self._route.placement.fell_back("slower", detail)
        return refusal

    def _close(self, refusal: Refusal) -> None:
        self._route.open = False
        self._route.placement.fell_back(refusal.reason, f"it stays on the CPU: {refusal.detail}")
        self._cache.clear()
        self._tracer.forget_weights()


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
