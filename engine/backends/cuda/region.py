"""Runs one region on a GPU, and decides when the CPU must take over."""

import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from engine.backends.cuda.agreement import disagreement
from engine.backends.cuda.errors import DeviceFull
from engine.backends.cuda.gpu import Gpu, is_out_of_memory
from engine.backends.cuda.handles import Device
from engine.backends.cuda.program import Program
from engine.backends.cuda.stream import Stream
from engine.backends.cuda.tracing import Tracer
from engine.dtypes import Array
from engine.errors import NUMPY_REFUSALS, InvalidInput
from engine.ir.decline import Decline
from engine.ir.graph import Graph
from engine.ir.op import Runner
from engine.runtime.placement import Placement, Reason

# Set by a caller that answers DeviceFull by trying again with fewer rows.
caller_splits: ContextVar[bool] = ContextVar("caller_splits", default=False)
_CACHED_PROGRAMS = 128
_PROVEN_SHAPES = 2  # one row has a layout all its own
_TOLERANCES = {"float32": 5e-3, "tf32": 3e-2, "float16": 3e-2}
_RETRY_SECONDS = 10.0  # after a failure; each try for memory empties the caches of all models
_TIMED_RUNS = 3


class Route:
    """What the regions of one signature share."""

    def __init__(
        self, gpus: Sequence[Gpu], precision: str, placement: Placement, only_if_faster: bool
    ) -> None:
        self.gpus, self.precision, self.placement = gpus, precision, placement
        self.only_if_faster = only_if_faster
        self.open = True  # False: every region runs on the CPU
        self.regions = 0  # that have not been found faster on the CPU
        placement.gpus = lambda: [gpu.name for gpu in self.live_gpus()]

    def live_gpus(self) -> list[Gpu]:
        return [gpu for gpu in self.gpus if self.open and self.regions and not gpu.retired]


@dataclass(frozen=True)
class _Refusal:
    reason: Reason
    detail: str
    until: float = float("inf")


_BAD_VALUES = _Refusal("inputs", "the GPU would divide, convert or index some value differently")
_NO_GPU_LEFT = _Refusal("gpu_lost", "no GPU is left")


class Region:
    def __init__(self, graph: Graph, fallback: Runner, route: Route) -> None:
        self._tracer, self._fallback, self._route = Tracer(graph, route.precision), fallback, route
        self._programs: OrderedDict[Hashable, Program | _Refusal] = OrderedDict()
        self._proven: set[Hashable] = set()
        self._is_slower = False
        self._proving, self._tracing, self._cache_lock = (threading.Lock() for _ in range(3))
        route.regions += 1
        for gpu in route.gpus:  # another model may hold on to an arena that grew for this one
            weakref.finalize(self, gpu.trim).atexit = False

    def __call__(self, *inputs: Array) -> Sequence[Array]:
        key = (*(x.shape for x in inputs), *(inputs[i].tobytes() for i in self._tracer.steering))
        outcome: Sequence[Array] | _Refusal | None = None
        if self._needs_proof(key):
            with self._proving:
                if self._needs_proof(key):
                    outcome = self._prove(key, inputs)
        if outcome is None and self._is_wanted():
            outcome = self._on_least_loaded(key, inputs)
        if outcome is None:
            return self._fallback(*inputs)
        return self._on_cpu(outcome, inputs) if isinstance(outcome, _Refusal) else outcome

    def _is_wanted(self) -> bool:
        return self._route.open and not self._is_slower

    def _needs_proof(self, key: Hashable) -> bool:
        return len(self._proven) < _PROVEN_SHAPES and key not in self._proven and self._is_wanted()

    def _on_least_loaded(self, key: Hashable, inputs: Sequence[Array]) -> list[Array] | _Refusal:
        route = self._route
        while gpus := route.live_gpus():
            outcome = self._attempt(min(gpus, key=lambda gpu: gpu.load), key, inputs)
            if not isinstance(outcome, _Refusal):
                route.placement.gpu_calls += 1
                return outcome
            if outcome.reason != "gpu_lost" or not route.live_gpus():
                return outcome
            route.placement.fell_back(outcome.reason, outcome.detail)
        return _NO_GPU_LEFT

    def _on_cpu(self, refusal: _Refusal, inputs: Sequence[Array]) -> Sequence[Array]:
        if refusal.reason == "memory" and caller_splits.get():
            self._route.placement.fell_back("memory", refusal.detail)
            raise DeviceFull
        results = self._fallback(*inputs)  # a request that is bad anywhere is not counted
        self._route.placement.fell_back(refusal.reason, refusal.detail)
        return results

    def _attempt(self, gpu: Gpu, key: Hashable, inputs: Sequence[Array]) -> list[Array] | _Refusal:
        try:
            with gpu.stream() as stream:
                program = self._recall(gpu, key) or self._trace(stream, key, inputs)
                if isinstance(program, _Refusal):
                    return program
                results = stream.run(program, inputs)
                return _BAD_VALUES if results is None else results
        except Exception as error:  # whatever it is, the CPU can answer
            if gpu.retired:
                return _Refusal("gpu_lost", f"{gpu.name} failed: {error}")
            retry = time.monotonic() + _RETRY_SECONDS
            refusal = _Refusal("error", f"{type(error).__name__}: {error}", retry)
            if is_out_of_memory(error):
                refusal = _Refusal("memory", f"{gpu.name} is full: {error}", retry)
        self._remember(gpu, key, refusal)
        return refusal

    def _trace(self, stream: Stream, key: Hashable, inputs: Sequence[Array]) -> Program | _Refusal:
        with self._tracing:
            try:
                found = self._recall(stream.gpu, key) or self._tracer.trace(stream, inputs)
            except (Decline, InvalidInput, *NUMPY_REFUSALS) as error:
                found = _Refusal("inputs", f"these shapes have no GPU program: {error}")
            except Exception:
                self._tracer.forget_weights()  # half a model would only be in others' way
                raise
            self._remember(stream.gpu, key, found)
        return found

    def _recall(self, gpu: Device, key: Hashable) -> Program | _Refusal | None:
        with self._cache_lock:
            if found := self._programs.get((gpu, key)):
                self._programs.move_to_end((gpu, key))
        return None if isinstance(found, _Refusal) and found.until < time.monotonic() else found

    def _remember(self, gpu: Device, key: Hashable, found: Program | _Refusal) -> None:
        with self._cache_lock:
            self._programs[gpu, key] = found
            if len(self._programs) > _CACHED_PROGRAMS:
                self._programs.popitem(last=False)

    def _prove(self, key: Hashable, inputs: Sequence[Array]) -> Sequence[Array] | _Refusal | None:
        """Answer from the CPU, and check that every GPU would have said the same."""
        route = self._route
        outcomes = {gpu: self._attempt(gpu, key, inputs) for gpu in route.live_gpus()}
        answers = {gpu: out for gpu, out in outcomes.items() if not isinstance(out, _Refusal)}
        refusals = [out for out in outcomes.values() if isinstance(out, _Refusal)]
        if failure := next((r for r in refusals if r.reason == "error"), None):
            self._close("error", failure.detail)
            return None
        if not answers:
            return refusals[0] if refusals else _NO_GPU_LEFT
        wanted = self._fallback(*inputs)
        for refusal in refusals:
            route.placement.fell_back(refusal.reason, refusal.detail)
        for gpu, answer in answers.items():
            if fault := disagreement(answer, wanted, _TOLERANCES[route.precision]):
                self._close("mismatch", f"between {gpu.name} and the CPU, {fault}")
                return wanted
        if route.only_if_faster and not self._proven:
            self._race(lambda: self._attempt(gpu, key, inputs), lambda: self._fallback(*inputs))
        self._proven.add(key)
        return wanted

    def _close(self, reason: Reason, detail: str) -> None:
        self._route.open = False
        self._route.placement.fell_back(reason, f"it stays on the CPU: {detail}")
        self._release()

    def _race(self, on_gpu: Callable[[], object], on_cpu: Callable[[], object]) -> None:
        gpu, cpu = min(_seconds(on_gpu) for _ in range(_TIMED_RUNS)), _seconds(on_cpu)
        if cpu < 10 * gpu:
            cpu = min(cpu, *(_seconds(on_cpu) for _ in range(_TIMED_RUNS)))
        if cpu < gpu:
            self._is_slower = True
            self._route.regions -= 1
            detail = f"a call took {cpu * 1e6:.0f} µs on the CPU, and {gpu * 1e6:.0f} on the GPU"
            self._route.placement.fell_back("slower", detail)
            self._release()

    def _release(self) -> None:
        with self._tracing, self._cache_lock:
            self._programs.clear()
            self._tracer.forget_weights()


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
